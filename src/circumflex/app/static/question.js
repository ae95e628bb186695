// What to predict, from what, and for how long to train.

import { h } from "./dom.js";
import { button, count, field, next, numberInput, searchable, select } from "./parts.js";
import { act, store } from "./store.js";
import { TYPES, withColumns } from "./table.js";
import { isActive } from "./training.js";

const KINDS = {
  classes: "Which class a row is in",
  ordered: "A class, in an order",
  number: "A number",
  survival: "How long until an event",
  forecast: "A forecast",
};
const TIMES = [
  [10, "10 seconds"],
  [30, "30 seconds"],
  [60, "1 minute"],
  [300, "5 minutes"],
  [1800, "30 minutes"],
];

const toggled = (names, name, isIn) => [
  ...names.filter((each) => each !== name),
  ...(isIn ? [name] : []),
];

function change(changes) {
  store.state.question = { ...store.state.question, ...changes };
  act("change", changes);
}

function propose(target, kind) {
  if (target !== null) act("propose", { target, kind }, "Looking at the table…");
}

export function questionScreen() {
  return [h("h1", { tabindex: -1 }, "What do you want to predict?"), withColumns(form)];
}

function form(columns) {
  const question = store.state.question && { ...store.state.question, columns };
  const names = columns.map((each) => each.name);
  return [
    field(
      "The column to predict",
      select(names, question?.target, propose, question ? undefined : "Choose…"),
    ),
    question && [
      h("p.note", "The rest is proposed from the table. Change whatever is wrong."),
      h(
        "div.fields",
        field(
          store.setup.labels.task,
          select(
            question.kinds.map((kind) => [kind, KINDS[kind]]),
            question.kind,
            (kind) => propose(question.target, kind),
          ),
        ),
        details(question),
      ),
      h("div", question.kind === "ordered" && order(question.levels)),
      question.kind === "forecast" ? series(question) : splitting(question),
      predictors(question),
      budget(),
    ],
  ];
}

/** The names of the other columns of these types. */
function others(question, ...types) {
  const fits = (each) =>
    each.name !== question.target && (!types.length || types.includes(each.type));
  return question.columns.filter(fits).map((each) => each.name);
}

function role(question, name, label, options, none, hint) {
  return field(
    label,
    select(options, question[name], (chosen) => change({ [name]: chosen }), none),
    question.reasons[question[name]] ?? hint,
  );
}

function details(question) {
  const { labels } = store.setup;
  const event = (hint) =>
    field(
      labels.positive,
      select(
        question.labels,
        question.event,
        (event) => change({ event }),
        question.event === null ? "Choose…" : undefined,
      ),
      hint,
    );
  if (question.kind === "classes")
    return question.labels.length === 2 && event("The class that you want to catch.");
  if (question.kind === "survival") {
    return [
      question.status !== question.target &&
        field(
          "How it ended",
          select(
            others(question),
            question.status,
            (status) => change({ status, event: null }),
            "Choose…",
          ),
          "The column that says whether the event came.",
        ),
      question.status && event(`The value of '${question.status}' that says it happened.`),
      question.duration !== question.target &&
        role(
          question,
          "duration",
          "Time followed",
          others(question, "number"),
          "Choose…",
          "Until the event, or until the row was last seen.",
        ),
      field(
        labels.eval_times,
        numberInput(question.by, (by) => change({ by }), { min: 0, step: "any" }),
        "In that column's units. If empty, a middling time.",
      ),
    ];
  }
  return (
    question.kind === "forecast" && [
      role(
        question,
        "time",
        labels.time,
        others(question, "date", "number", "category"),
        "Choose…",
        "One column that has each row's period, such as 2024-03 or 2024 Q1.",
      ),
      field(
        labels.horizon,
        numberInput(question.horizon, (horizon) => change({ horizon }), { min: 1 }),
      ),
    ]
  );
}

function order(levels) {
  const earlier = (at) =>
    change({ levels: levels.toSpliced(at - 1, 2, levels[at], levels[at - 1]) });
  return h(
    "fieldset",
    h("legend", `${store.setup.labels.levels}, from the lowest`),
    h("p.note", "Check this order. Labels start in that of the alphabet."),
    h(
      "ol.order",
      levels.map((level, at) =>
        h(
          "li",
          h("span", level),
          at > 0 &&
            h("button", { onclick: () => earlier(at), "aria-label": `Move ${level} up` }, "↑"),
        ),
      ),
    ),
  );
}

function series(question) {
  const choices = others(question, "category", "number", "boolean").filter(
    (name) => name !== question.time,
  );
  const picker = (at) =>
    select(
      choices,
      question.series[at],
      (name) => {
        change({
          series: [...new Set(question.series.toSpliced(at, 1, ...(name === null ? [] : [name])))],
        });
      },
      at ? "Nothing more" : "There is only one",
    );
  return h(
    "div.fields",
    [...question.series, null].map((_, at) =>
      field(at ? "And each" : store.setup.labels.series, picker(at)),
    ),
  );
}

function splitting(question) {
  const { labels } = store.setup;
  return h(
    "div.fields",
    role(
      question,
      "groups",
      labels.groups,
      others(question),
      "No groups",
      "If one customer or patient has several rows.",
    ),
    role(
      question,
      "time",
      labels.time,
      others(question, "date", "number"),
      "No order",
      "If the model will predict later rows than these.",
    ),
  );
}

function predictors(question) {
  const roles = [
    question.target,
    question.duration,
    question.status,
    question.groups,
    ...question.series,
    question.kind === "forecast" && question.time,
  ];
  const free = question.columns.filter((each) => !roles.includes(each.name));
  const isOut = (column) => question.left_out.includes(column.name);
  const isFlagged = (column) => column.name in question.reasons && column.name !== question.time;
  const item = (column) =>
    h(
      "li",
      h(
        "label",
        h("input", {
          type: "checkbox",
          checked: !isOut(column),
          onchange: ({ target }) =>
            change({ left_out: toggled(question.left_out, column.name, !target.checked) }),
        }),
        h(
          "span",
          column.name,
          " ",
          h(
            isFlagged(column) ? "small.why" : "small",
            isFlagged(column) ? question.reasons[column.name] : TYPES[column.type],
          ),
        ),
      ),
    );
  const flaggedFirst = [...free.filter(isFlagged), ...free.filter((each) => !isFlagged(each))];
  return h(
    "div",
    free.length > 0 &&
      h(
        "fieldset",
        h(
          "legend",
          h(
            "h2",
            `Predict from ${question.kind === "forecast" ? "its own past, and " : ""}${free.filter((each) => !isOut(each)).length} of ${count(free.length, "column")}`,
          ),
        ),
        h("p.note", "Untick any that you will not know when you predict."),
        h(
          "p.row",
          button("Tick all", () => change({ left_out: [] })),
          button("Untick all", () => change({ left_out: free.map((each) => each.name) })),
        ),
        searchable("inQuestion", flaggedFirst, (some) => h("ul.checks", some.map(item))),
      ),
  );
}

function budget() {
  const { budget, run, decision } = store.state;
  const set = (budget) => act("set_budget", budget);
  const choose = (seconds) =>
    set(seconds === "count" ? { n_candidates: 8 } : { time_limit: seconds });
  const train = async () => {
    if (await act("train", {}, "Starting…")) location.hash = "training";
  };
  return h(
    "div",
    h("h2", "Train"),
    h(
      "div.fields",
      field(
        store.setup.labels.time_limit,
        select([...TIMES, ["count", "By number of models"]], budget.time_limit ?? "count", choose),
        "You can stop early, and keep the best so far.",
      ),
      "n_candidates" in budget &&
        field(
          store.setup.labels.n_candidates,
          numberInput(budget.n_candidates, (n) => set({ n_candidates: n ?? 8 }), { min: 1 }),
          "This gives the same model each time.",
        ),
    ),
    run?.refusal && h("p.refusal", run.refusal.text),
    isActive(run)
      ? next("See the training", "training")
      : h("p.next", button("Train", train, "primary")),
    decision?.script &&
      h("p.note", "The new model will replace the present one. To keep that, download it first."),
  );
}

// Understanding the model: its report, its cut-off, and one row's reasons.

import { h } from "./dom.js";
import {
  bar,
  button,
  field,
  local,
  next,
  number,
  numberInput,
  percent,
  searchable,
  select,
} from "./parts.js";
import { act, ask, resource, store } from "./store.js";

/** What a miss may cost, in false alarms. */
const COSTS = [0.05, 0.1, 0.2, 0.5, 1, 2, 3, 5, 7, 10, 15, 20, 30, 50, 100];

/** Whatever is of the model changes with its cut-off too. */
export const edition = () => [store.model.id, store.state.decision.rule];

export function reportScreen() {
  const { value, error, isCurrent } = resource("report", edition(), () =>
    ask("download", { name: "report.html" }),
  );
  const onload = ({ target }) => {
    const page = target.contentDocument.documentElement;
    new ResizeObserver(() => {
      target.style.height = `${page.offsetHeight + 2}px`;
    }).observe(page);
  };
  return [
    h("h1.unseen", { tabindex: -1 }, "The report"),
    !isCurrent && h("p.lead.waiting", { role: "status" }, "Writing the report…"),
    isCurrent && error && h("p.refusal", { role: "alert" }, error),
    isCurrent &&
      value &&
      h("iframe", {
        key: value.id,
        title: "The report",
        sandbox: "allow-same-origin",
        src: `files/${value.id}`,
        onload,
      }),
    store.model.is_forecast ? next("See the forecast", "predict") : next("Try it out", "explore"),
  ];
}

export function exploreScreen() {
  const { decision } = store.state;
  return [
    h("h1", { tabindex: -1 }, "Try out the model"),
    h("div", decision.counts && cutOff(decision)),
    oneRow(),
    next("Predict new rows", "predict"),
  ];
}

let wanted;

/** While a slider moves, only its latest place is sent. */
async function setRule(rule) {
  const isSending = wanted !== undefined;
  wanted = rule;
  if (isSending) return;
  for (let sent; sent !== wanted;) {
    sent = wanted;
    await act("set_rule", { rule: sent });
  }
  wanted = undefined;
}

function cutOff({ cut, counts, rule, costs, event, basis }) {
  const { caught, missed, false_alarms: alarms, passed } = counts;
  const ratio = typeof rule === "string" ? Number(rule.split(",")[1]) : null;
  const cost = `A miss costs ${ratio ?? 1} times as much as a false alarm`;
  const slider = (props, oninput) =>
    h("input", {
      type: "range",
      ...props,
      oninput: (event) => oninput(event.target.valueAsNumber),
    });
  const split = (title, ...parts) =>
    h(
      "div.split",
      h("h3", title),
      h(
        "div.whole",
        { "aria-hidden": "true" },
        parts.map(([n, , kind]) => h(`span.${kind}`, { style: `flex-grow: ${n}` })),
      ),
      h(
        "p.ends",
        parts.map(([n, text, kind]) =>
          h("span", h(`span.key.${kind}`), h("strong", number(n)), ` ${text}`),
        ),
      ),
    );
  return h(
    "section",
    h("h2", "Who is caught, and who is missed?"),
    h(
      "div.two",
      h(
        "div",
        field(
          `Flag a row from a chance of ${percent(cut, cut < 0.1 && ratio ? 1 : 0)}`,
          slider(
            { min: 1, max: 99, value: Math.round(100 * cut), "aria-valuetext": percent(cut) },
            (at) => setRule(at / 100),
          ),
        ),
        field(
          ratio ? cost : "Or say what a miss costs, beside a false alarm",
          slider(
            {
              min: 0,
              max: COSTS.length - 1,
              value: COSTS.indexOf(ratio ?? 1),
              "aria-valuetext": cost,
            },
            (at) => setRule(`costs=1,${COSTS[at]}`),
          ),
        ),
        h("p.note", "The report, the predictions and the downloads all follow this cut-off."),
        rule !== null && button("Back to the model's own cut-off", () => setRule(null)),
      ),
      h(
        "div",
        { id: "counts", "aria-live": "polite" },
        split(
          `Of the ${number(caught + missed)} cases of ${event}`,
          [caught, "caught", "good"],
          [missed, "missed", "bad"],
        ),
        split(
          `Of the ${number(alarms + passed)} others`,
          [alarms, "flagged in error", "bad"],
          [passed, "left alone", "quiet"],
        ),
        h(
          "p",
          caught + alarms
            ? `It flags ${number(caught + alarms)}, and is right about ${percent(caught / (caught + alarms))} of them.`
            : "It flags none. Move the cut-off to the left, to catch some.",
        ),
        costs && h("p", costs),
        h("p.note", `Each row was judged by a fit that had not seen it. ${basis}`),
      ),
    ),
  );
}

function oneRow() {
  const key = [store.model.id, store.state.new, local.row ?? 1];
  const {
    value: row,
    error,
    isCurrent,
  } = resource("row", key, () =>
    ask("row", { number: local.row ?? 1 }).then((row) => ({ ...row, key })),
  );
  if (!row || row.key[0] !== store.model.id)
    return h("p.lead", error && isCurrent ? error : "Fetching a row…");
  const edits = local.edits?.row === row ? local.edits.cells : {};
  const cells = { ...row.cells, ...edits };
  const said = resource("reasons", [edition(), cells], () => ask("explain", { cells }));
  const edit = (name, value) => {
    local.edits = { row, cells: { ...edits, [name]: value } };
  };
  const control = (each) =>
    h(
      each.name in edits ? "div.edited" : "div",
      field(
        each.label,
        input(each, cells[each.name], (value) => edit(each.name, value), row),
      ),
    );
  return h(
    "section",
    h("h2", "What if a row were different?"),
    h(
      "p.row",
      row.n_rows
        ? h(
            "label.row",
            "Start from row",
            numberInput(
              isCurrent ? row.number : local.row,
              (n) => {
                local.row = Math.round(n ?? 1);
              },
              { min: 1, max: row.n_rows },
            ),
            `of ${row.source}`,
          )
        : "This is a made-up row of typical values.",
      Object.keys(edits).length > 0 &&
        button("Undo the changes", () => {
          local.edits = null;
        }),
    ),
    h(
      "div.two.whatif",
      h(
        "div.said",
        { id: "said", "aria-live": "polite", "aria-busy": String(!said.isCurrent) },
        said.error
          ? h("p.refusal", said.error)
          : said.value
            ? reasons(said.value)
            : h("p.lead", "Predicting…"),
      ),
      h(
        "div",
        searchable("inRow", store.model.fields, (some) =>
          h("div.fields.narrow", some.map(control)),
        ),
        h("p.strip", { "aria-hidden": "true" }, said.error ?? said.value?.headline),
      ),
    ),
  );
}

function input({ name, type, levels }, value, set, row) {
  if (type === "boolean")
    return select(
      [
        [true, "True"],
        [false, "False"],
      ],
      value,
      set,
      "missing",
    );
  if (levels)
    return select([...new Set([...levels, row.cells[name] ?? []].flat())], value, set, "missing");
  const oninput = ({ target }) =>
    set(target.value === "" ? null : type === "number" ? target.valueAsNumber : target.value);
  const props = { key: JSON.stringify(row.key), value, oninput, placeholder: "missing" };
  if (type !== "date")
    return h("input", {
      ...props,
      ...(type === "number" ? { type, step: "any" } : { type: "text" }),
    });
  const isDay = /T00:00:00$/.test(row.cells[name] ?? "T00:00:00");
  return h("input", {
    ...props,
    type: isDay ? "date" : "datetime-local",
    value: value?.slice(0, isDay ? 10 : 16),
  });
}

function reasons(said) {
  const largest = Math.max(...said.reasons.map((each) => Math.abs(each.size))) || 1;
  const push = ({ size }) =>
    h(
      "span.track.push",
      { "aria-hidden": "true" },
      h(size > 0 ? "span.fill.up" : "span.fill.down", {
        style: `width: ${(50 * Math.abs(size)) / largest}%`,
      }),
    );
  return [
    h("p.headline", said.headline),
    said.range && h("p", said.range),
    h(
      "div.shares",
      said.chances.map(([label, chance]) => [
        h("span", label),
        bar(chance),
        h("span.figure", percent(chance, 1)),
      ]),
    ),
    said.problems.map((each) => h("p.remark", each)),
    h("h3", "Why?"),
    h("p.note", `On average, ${said.measure} is ${said.base}. Each column moves it by this much:`),
    h(
      "div.shares",
      said.reasons.map((each) => [h("span", each.name), push(each), h("span.figure", each.text)]),
    ),
  ];
}

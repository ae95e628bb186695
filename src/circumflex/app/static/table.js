// The first screen: a file comes in, and its rows and columns are shown.

import { h } from "./dom.js";
import {
  asking,
  bar,
  count,
  filePicker,
  grid,
  next,
  number,
  readingOptions,
  remarks,
  searchable,
  unread,
} from "./parts.js";
import { act, ask, resource, store } from "./store.js";

const EXAMPLES = {
  churn: "Which customers will leave?",
  concrete: "How strong will this concrete be?",
  gbsg: "When will the cancer come back?",
};
export const TYPES = {
  number: "number",
  boolean: "true or false",
  date: "date",
  category: "labels",
  text: "free text",
};

/** What `show` makes of the table's columns, which come a little after its rows. */
export function withColumns(show) {
  const { value, error, isCurrent } = resource("columns", store.table.id, () => ask("columns"));
  if (!isCurrent) return h("p.waiting", "Looking at the columns…");
  return error ? h("p.refusal", error) : show(value);
}

export function tableScreen() {
  const { table } = store;
  return [
    h("h1", { tabindex: -1 }, table ? table.name : "From a table to predictions"),
    h("div", unread("table"), unread("model")),
    h("div", table && contents(table)),
    opening(table),
  ];
}

function opening(table) {
  const example = (name, text) =>
    h(
      "li",
      h("button.link", { onclick: () => act("take_bundled", { name }, "Reading…") }, text),
      ` (${name})`,
    );
  const others = Object.entries(store.setup.datasets).filter(([name]) => !(name in EXAMPLES));
  return h(
    "div",
    table && h("h2", "Another table"),
    h(
      "div.drop",
      h("p.lead", "Drop a table here"),
      h(
        "p.row",
        filePicker("table", "Choose a file", table ? "plain" : "primary"),
        filePicker("model", "Open a saved model"),
      ),
      h(
        "p.note",
        "One row for each case, and one column for what you want to predict. It may be from Excel, CSV, SPSS, Stata, ",
        `SAS, R and more, up to ${store.setup.most_bytes / 1e6} MB. It stays on this computer.`,
      ),
    ),
    h("h2", "Or try an example"),
    h(
      "ul.examples",
      Object.entries(EXAMPLES).map(([name, text]) => example(name, text)),
    ),
    h(
      "details",
      h("summary", "More examples"),
      h(
        "ul.examples",
        others.map(([name, text]) => example(name, text)),
      ),
    ),
  );
}

function contents(table) {
  return [
    h("p.lead", `${count(table.rows.n_rows, "row")} and ${count(table.rows.n_columns, "column")}`),
    h(
      "div",
      table.troubles.map((each) => asking("table", table, each, "refusal")),
    ),
    remarks("table", table, table.notes),
    h("div", !table.is_bundled && readingOptions("table", table)),
    grid(table.rows, "The first rows"),
    table.troubles.length
      ? h("p.lead", "Answer what is asked above, to go on.")
      : next("Choose what to predict", "question"),
    h("h2", "Its columns"),
    withColumns((all) => searchable("inTable", all, (some) => h("ul.cards", some.map(card)))),
  ];
}

function card(column) {
  const nRows = store.table.rows.n_rows;
  const missing = column.missing ? `, ${number(column.missing)} missing` : "";
  const isBanded = column.bars.length > 4;
  return h(
    "li",
    h("h3", column.name),
    h(
      "p.note",
      `${TYPES[column.type] ?? column.type}, ${count(column.distinct, "value")}${missing}`,
    ),
    isBanded
      ? histogram(column.bars)
      : h(
          "div.shares",
          column.bars.map(([label, n]) => [
            h("span", label),
            bar(n / nRows),
            h("span.figure", number(n)),
          ]),
        ),
    column.troubles.map((each) => h("p.trouble", each)),
  );
}

function histogram(bars) {
  const tallest = Math.max(...bars.map(([, n]) => n));
  const [low, high] = [bars[0][0], bars.at(-1)[0]];
  return h(
    "div",
    { role: "img", "aria-label": `Its values run from ${low} to ${high}` },
    h(
      "div.histogram",
      bars.map(([, n]) =>
        h("span", {
          title: count(n, "row"),
          style: `height: ${n ? Math.max(3, (100 * n) / tallest) : 0}%`,
        }),
      ),
    ),
    h("p.ends", h("span", low), h("span", high)),
  );
}

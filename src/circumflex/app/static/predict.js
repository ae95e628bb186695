// Putting the model to use: predictions, a shortlist, and the files to keep.

import { h } from "./dom.js";
import { edition } from "./explore.js";
import {
  remarks,
  button,
  count,
  download,
  field,
  filePicker,
  grid,
  local,
  next,
  notes,
  numberInput,
  readingOptions,
  select,
  unread,
} from "./parts.js";
import { act, ask, resource, store } from "./store.js";

const listing = (names) =>
  names
    .slice(0, 8)
    .map((name) => `'${name}'`)
    .join(", ") + (names.length > 8 ? ` and ${names.length - 8} more` : "");

async function fetchFile(name) {
  const file = await download("download", { name }, `Writing ${name}…`);
  local.written = file && { ...file, edition: String(edition()) };
}

/** What the server said of the last file, if that is one of these. */
function remarksOn(...names) {
  return names.includes(local.written?.name) && local.written.edition === String(edition())
    ? notes(local.written.notes)
    : [];
}

export function predictScreen() {
  const { model } = store;
  const given = store.state.new;
  const hasRows = given || (model.is_forecast && !model.needs.length);
  return [
    h(
      "h1",
      { tabindex: -1 },
      model.is_forecast
        ? `The forecast of ${model.outcome}`
        : `Predict ${model.outcome} for new rows`,
    ),
    h("div", unread("new")),
    h("div", hasRows && predictions(given)),
    h(
      "div.drop",
      h(
        "p.lead",
        model.is_forecast && !model.needs.length
          ? "Drop later rows here, to forecast from their end"
          : `Drop ${given ? "other" : "the"} new rows here`,
      ),
      h(
        "p.row",
        filePicker("new", "Choose new rows", hasRows ? "plain" : "primary"),
        given && button("Put these rows aside", () => act("dismiss", { slot: "new" })),
      ),
      h("p.note", wanted(model)),
    ),
    next("Keep the model", "download"),
  ];
}

function wanted({ is_forecast: isForecast, needs, outcome }) {
  if (!isForecast) return `They need the columns ${listing(needs)}. Any others are carried along.`;
  const later = `Rows that have '${outcome}' count as what has happened since training.`;
  return needs.length
    ? `It needs a row for each series and coming period, with ${listing(needs)}, and with '${outcome}' empty. ${later}`
    : later;
}

function predictions(given) {
  const {
    value: found,
    error,
    isCurrent,
  } = resource("predictions", [edition(), given], () => ask("predictions"));
  if (!isCurrent) return h("p.lead.waiting", { role: "status" }, "Predicting…");
  if (error) return h("p.refusal", { role: "alert" }, error);
  const file = { ...given, sheets: found.sheets };
  return [
    h("p.lead", count(found.rows.n_rows, "row"), given && !found.picture && ` of ${found.name}`),
    remarks("new", file, found.notes),
    h("div", given && readingOptions("new", file)),
    found.picture &&
      h(
        "div.scroll",
        { tabindex: 0 },
        h("img.plot", {
          alt: "The forecast of the largest series",
          style: `min-width: ${found.picture.least_width}px`,
          src: `data:image/svg+xml;base64,${found.picture.svg}`,
        }),
      ),
    grid(found.rows, "The first predictions"),
    found.legend && h("p.note", found.legend),
    h(
      "p.row",
      button("Download the predictions", () => fetchFile("predictions.xlsx"), "primary"),
      button("As CSV", () => fetchFile("predictions.csv")),
    ),
    h("div", remarksOn("predictions.xlsx", "predictions.csv")),
    !store.model.is_forecast && shortlist(found, String([edition(), JSON.stringify(given)])),
  ];
}

function shortlist(found, key) {
  const { classes } = store.model;
  const { labels } = store.setup;
  const among = (options, value) => (options.includes(value) ? value : null);
  const asked = {
    top: local.top === undefined ? 100 : local.top,
    value: among(found.names, local.value),
    label: classes.length > 2 ? (among(classes, local.label) ?? classes.at(-1)) : null,
  };
  const make = (format) => async () => {
    const file = await download("shortlist", { format, ...asked }, "Finding the reasons…");
    local.shortlist = file && { ...file, key };
  };
  const made = local.shortlist?.key === key && local.shortlist;
  return h(
    "section",
    h("h2", "A shortlist"),
    h("p", "The rows with the highest predictions, each with its reasons in words."),
    h(
      "div.fields",
      field(
        labels.top,
        numberInput(
          asked.top,
          (top) => {
            local.top = top;
          },
          { min: 1 },
        ),
      ),
      field(
        labels.value,
        select(
          found.names,
          asked.value,
          (value) => {
            local.value = value;
          },
          "Nothing",
        ),
        "An amount, such as what a customer is worth.",
      ),
      classes.length > 2 &&
        field(
          labels.label,
          select(classes, asked.label, (label) => {
            local.label = label;
          }),
        ),
    ),
    h(
      "p.row",
      button("Download the shortlist", make("xlsx")),
      button("The shortlist as CSV", make("csv")),
    ),
    made && [notes(made.notes), grid(made.rows, "The top of the shortlist")],
  );
}

export function downloadScreen() {
  const { script, command } = store.state.decision;
  const item = (name, text, about, shown) =>
    h(
      "section",
      h(
        "p.row",
        button(text, () => fetchFile(name), name === "model.cx" ? "primary" : "plain"),
      ),
      h("p.note", about),
      shown && h("pre", shown),
      remarksOn(name),
    );
  return [
    h("h1", { tabindex: -1 }, "Keep your work"),
    h("p.lead", "When the app ends, all that you have not downloaded is removed."),
    item(
      "model.cx",
      "Download the model",
      "Open it here again, or use it from Python or the command line.",
    ),
    item(
      "report.html",
      "Download the report",
      "One page that opens in any browser. It shows no single row's values.",
    ),
    script &&
      item(
        "train_model.py",
        "Download the Python",
        "It repeats this run, in the folder that has your table.",
        script,
      ),
    command && item("command.txt", "Download the command", "The same, for a terminal.", command),
  ];
}

// The pieces that several screens have.

import { h } from "./dom.js";
import { act, ask, refuse, store, upload } from "./store.js";

export const number = (value) => value.toLocaleString("en");
export const count = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;
export const percent = (share, digits = 0) => `${(100 * share).toFixed(digits)}%`;

/** What the page holds that the server need not know. Setting it draws the page again. */
export const local = new Proxy(
  {},
  {
    set(values, name, value) {
      values[name] = value;
      store.render();
      return true;
    },
  },
);

export function bar(share, kind = "plain") {
  return h(
    "span.track",
    { "aria-hidden": "true" },
    h(`span.fill.${kind}`, { style: `width: ${100 * share}%` }),
  );
}

export function field(label, control, hint) {
  return h("div.field", h("label", h("span", label), control), hint && h("p.note", hint));
}

/** Each of the `options` is a value, or a value and its text. With `none`, no value is one too. */
export function select(options, value, onchoose, none) {
  const all = options.map((each) => (Array.isArray(each) ? each : [each, each]));
  if (none !== undefined) all.unshift([null, none]);
  const chosen = all.findIndex(([each]) => each === (value ?? null));
  return h(
    "select",
    { value: chosen, onchange: (event) => onchoose(all[event.target.value][0]) },
    all.map(([, text], at) => h("option", { value: at }, text)),
  );
}

/** An empty field gives null. */
export function numberInput(value, onchoose, props = {}) {
  const onchange = ({ target }) => onchoose(target.value === "" ? null : target.valueAsNumber);
  return h("input", { type: "number", value, onchange, ...props });
}

export function button(text, onclick, kind = "plain") {
  return h(`button.${kind}`, { type: "button", onclick }, text);
}

export function next(text, step) {
  return h("p.next", h("a.button.primary", { href: `#${step}` }, text));
}

/** The first rows of a table. What a model has said stands out. */
export function grid({ columns, n_rows: nRows, n_columns: nColumns }, label) {
  const look = (column) => ({
    class: `${column.is_figure ? "figure" : ""} ${column.is_said ? "said" : ""}`,
  });
  const rows = columns[0].cells.map((_, at) =>
    h(
      "tr",
      columns.map((column) => h("td", look(column), column.cells[at])),
    ),
  );
  const narrowed =
    columns.length < nColumns ? `, and ${columns.length} of ${number(nColumns)} columns` : "";
  return [
    h(
      "div.scroll",
      { tabindex: 0, role: "region", "aria-label": label },
      h(
        "table",
        h(
          "thead",
          h(
            "tr",
            columns.map((column) => h("th", look(column), column.name)),
          ),
        ),
        h("tbody", rows),
      ),
    ),
    (rows.length < nRows || narrowed) &&
      h("p.note", `The first ${rows.length} of ${count(nRows, "row")}${narrowed}.`),
  ];
}

/** The items of a long list that match its search box, up to a screenful of them. */
export function searchable(key, items, show) {
  const most = 60;
  if (items.length <= most) return [null, null, show(items)];
  const sought = (local[key] ?? "").toLowerCase();
  const found = items.filter((each) => each.name.toLowerCase().includes(sought));
  const oninput = (event) => {
    local[key] = event.target.value;
  };
  return [
    field("Find a column", h("input", { type: "search", value: local[key], oninput })),
    found.length > most && h("p.note", `The first ${most} of ${count(found.length, "column")}.`),
    show(found.slice(0, most)),
  ];
}

export async function take(slot, file) {
  if (file.name.toLowerCase().endsWith(".cx")) slot = "model";
  const mayReplace = () =>
    confirm("This replaces the model that you trained. Open it all the same?");
  if (slot === "model" && store.state.decision?.script && !mayReplace()) return;
  const isRead = await upload(slot, file);
  location.hash = slot === "new" ? "predict" : slot === "model" && isRead ? "report" : "table";
}

export function filePicker(slot, text, kind = "plain") {
  const onchange = ({ target }) => {
    const [file] = target.files;
    if (file)
      take(slot, file).finally(() => {
        target.value = "";
      });
  };
  return h(`label.button.${kind}`, text, h("input.unseen", { type: "file", onchange }));
}

/** Has the server write a file, and hands that to the browser. */
export async function download(action, parts, busy) {
  Object.assign(store, { busy, refusal: "" });
  store.render();
  try {
    const file = await ask(action, parts);
    Object.assign(document.createElement("a"), {
      href: `files/${file.id}`,
      download: file.name,
    }).click();
    return file;
  } catch (error) {
    refuse(error.message);
    return null;
  } finally {
    store.busy = "";
    store.render();
  }
}

export function notes(all) {
  return all.map((each) => h("p.remark", each.text));
}

// The reader's questions. A `file` has its `options` so far, and the `sheets` to choose from.

function answer(slot, file, name, value) {
  let options = { ...file.options, [name]: value };
  if (store.setup.reading[name].is_list)
    options[name] = [...new Set([file.options[name] ?? [], value].flat())];
  // Lines are those of one sheet, and a file with no names has no line for them.
  if (name === "sheet") options = { sheet: value };
  if (name === "header") delete options.header_line;
  if (name === "header_line") delete options.header;
  act("read_again", { slot, options }, "Reading it again…");
}

function question(slot, file, name, offered) {
  // A model's columns keep the types that they had in training.
  if (slot === "new" && name === "text") return null;
  const setting = store.setup.reading[name];
  const listed = name === "sheet" ? file.sheets.map((each) => [each, each]) : setting.choices;
  const choices = listed.length ? listed : offered;
  const onsubmit = (event) => {
    event.preventDefault();
    const typed = event.target.elements.answer;
    answer(slot, file, name, setting.is_number ? typed.valueAsNumber : typed.value);
    typed.value = "";
  };
  const input = {
    name: "answer",
    required: true,
    "aria-label": setting.label,
    placeholder: setting.label,
  };
  return h(
    "form.question",
    { onsubmit },
    h(
      "fieldset",
      h("legend", setting.question),
      choices.map(([value, text]) => button(text, () => answer(slot, file, name, value))),
      !choices.length && [
        h("input", {
          ...input,
          ...(setting.is_number ? { type: "number", min: 1 } : { type: "text" }),
        }),
        h("button", "Use this"),
      ],
    ),
  );
}

/** A remark on a file, with the questions that it raises. */
export function asking(slot, file, remark, kind = "remark") {
  return h(
    `div.${kind}`,
    h("p", remark.text),
    Object.entries(remark.asks).map(([name, offered]) => question(slot, file, name, offered)),
  );
}

/** How a file was read. Those remarks that ask nothing are folded away after the first few. */
export function remarks(slot, file, all) {
  const plain = all.filter((each) => !Object.keys(each.asks).length);
  const folded = new Set(plain.length > 3 ? plain.slice(2) : []);
  return h(
    "div",
    all.filter((each) => !folded.has(each)).map((each) => asking(slot, file, each)),
    folded.size > 0 &&
      h(
        "details",
        h("summary", `${number(folded.size)} more remarks`),
        notes([...folded].slice(0, 200)),
      ),
  );
}

/** The answers so far, each of which can be taken back, and every other question. */
export function readingOptions(slot, file) {
  const answers = Object.entries(file.options).map(([name, value]) => {
    const { label, choices } = store.setup.reading[name];
    const text = choices.find(([each]) => each === value)?.[1] ?? [value].flat().join(", ");
    const { [name]: _, ...options } = file.options;
    const onclick = () => act("read_again", { slot, options }, "Reading it again…");
    return h(
      "button.chip",
      { onclick, "aria-label": `Take back ${label}: ${text}` },
      `${label}: ${text} ×`,
    );
  });
  const names = Object.keys(store.setup.reading).filter(
    (name) => name !== "sheet" || file.sheets.length > 1,
  );
  return [
    answers.length > 0 && h("p.row", answers),
    h(
      "details",
      h("summary", "Was the file read wrongly?"),
      names.map((name) => question(slot, file, name, [])),
    ),
  ];
}

/** A file that was refused, if any. What was there before is kept. */
export function unread(slot) {
  const file = store.state.unread[slot];
  return (
    file &&
    h(
      "div.refusal",
      { role: "alert" },
      asking(slot, file, file.refusal, "plain"),
      file.sheets.length > 1 && !file.refusal.asks.sheet && question(slot, file, "sheet", []),
      h("div", slot !== "model" && readingOptions(slot, file)),
      button("Put this file aside", () => act("dismiss", { slot })),
    )
  );
}

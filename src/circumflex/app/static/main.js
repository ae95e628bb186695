// The frame of the page: its steps, its messages, and files that are dropped on it.

import { h, patch } from "./dom.js";
import { exploreScreen, reportScreen } from "./explore.js";
import { take } from "./parts.js";
import { downloadScreen, predictScreen } from "./predict.js";
import { questionScreen } from "./question.js";
import { follow, refuse, store } from "./store.js";
import { tableScreen } from "./table.js";
import { trainingScreen } from "./training.js";

/** Each step's name, its screen, and whether it can be opened yet. */
const STEPS = {
  table: ["Table", tableScreen, () => true],
  question: ["Question", questionScreen, () => store.table?.troubles.length === 0],
  training: ["Training", trainingScreen, () => store.state.run],
  report: ["Report", reportScreen, () => store.model],
  explore: ["Try it", exploreScreen, () => store.model && !store.model.is_forecast],
  predict: ["Predict", predictScreen, () => store.model],
  download: ["Keep", downloadScreen, () => store.model],
};

function currentStep() {
  const asked = location.hash.slice(1);
  return Object.hasOwn(STEPS, asked) && STEPS[asked][2]() ? asked : "table";
}

function steps(current) {
  return h(
    "nav",
    { "aria-label": "Steps" },
    Object.entries(STEPS).map(([step, [name, , isOpen]]) =>
      h(
        "a",
        { href: isOpen() ? `#${step}` : null, "aria-current": step === current && "step" },
        name,
      ),
    ),
  );
}

store.render = () => {
  const step = store.state && currentStep();
  const dismiss = { onclick: () => refuse(""), "aria-label": "Dismiss the message" };
  patch(
    document.getElementById("app"),
    [
      h("header", h("span.brand", "circumflex"), step && steps(step)),
      h(
        "div.messages",
        h(
          "div",
          { role: "alert" },
          store.refusal && h("div.refusal", h("p", store.refusal), h("button", dismiss, "×")),
        ),
        h("div", { role: "status" }, store.busy && h("p.busy", store.busy)),
      ),
      step && h("main", { key: step, id: `step-${step}` }, STEPS[step][1]()),
    ],
    store.pending > 0,
  );
};

addEventListener("hashchange", () => {
  store.render();
  scrollTo(0, 0);
  document.querySelector("h1")?.focus({ preventScroll: true });
});
addEventListener("dragover", (event) => event.preventDefault());
addEventListener("drop", (event) => {
  const { files } = event.dataTransfer;
  if (!files.length) return;
  event.preventDefault();
  if (files.length > 1) refuse("Drop one file at a time.");
  else take(currentStep() === "predict" ? "new" : "table", files[0]);
});
follow();

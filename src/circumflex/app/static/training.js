// A run, with its leaderboard.

import { h } from "./dom.js";
import { bar, button, count, next, percent } from "./parts.js";
import { act, store } from "./store.js";

export const isActive = (run) => ["running", "stopping"].includes(run?.status);

export function trainingScreen() {
  const { run } = store.state;
  const titles = {
    running: "Training…",
    stopping: "Finishing the best so far…",
    finished: "The model is ready",
    stopped: "Stopped",
    refused: "It could not be trained",
  };
  const share = run.time_limit
    ? run.seconds / run.time_limit
    : run.leaderboard.length / run.n_candidates;
  const isSlow = run.time_limit
    ? run.seconds > run.time_limit + 2
    : run.seconds > 5 && !run.leaderboard.length;
  return [
    h("h1", { tabindex: -1, "aria-live": "polite" }, titles[run.status]),
    h(
      "p.lead",
      `${count(run.leaderboard.length, "model")} tried in ${count(run.seconds, "second")}`,
    ),
    isActive(run) &&
      h("progress", { max: 1, value: Math.min(share, 0.97), "aria-label": "Training" }),
    isActive(run) &&
      isSlow &&
      h(
        "p.note",
        "A method is compiled on its first use on this computer, which is not counted in the time.",
      ),
    run.refusal && h("p.refusal", { role: "alert" }, run.refusal.text),
    run.status === "stopped" && h("p", "No model was ready yet, so there is none to keep."),
    run.status === "running" &&
      h(
        "p.next",
        button(run.leaderboard.length ? "Stop and keep the best so far" : "Stop", () =>
          act("stop"),
        ),
      ),
    run.status === "finished" && next("Read the report", "report"),
    ["stopped", "refused"].includes(run.status) && next("Back to your choices", "question"),
    run.leaderboard.length > 0 && leaderboard(run),
  ];
}

function leaderboard(run) {
  return h(
    "div",
    h("h2", "Leaderboard"),
    h(
      "table.leaderboard",
      h(
        "thead",
        h(
          "tr",
          h("th", "Model"),
          h("th.figure", run.better === "Lower" ? "Error" : "Score"),
          h("th", { colspan: 2 }, "Share of the blend"),
        ),
      ),
      h(
        "tbody",
        run.leaderboard.map((row) =>
          h(
            "tr",
            h("td", row.model),
            h("td.figure", row.score),
            h("td.figure", row.weight ? percent(row.weight) : ""),
            h("td.wide", row.weight > 0 && bar(row.weight)),
          ),
        ),
      ),
    ),
    h(
      "p.note",
      `${run.better} is better. It is ${run.metric}: ${run.meaning}. Each model is scored on rows that it had not seen. `,
      "The result is a blend of those that help, and the report has its own score.",
    ),
  );
}

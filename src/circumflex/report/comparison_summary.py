"""What there is to say about a comparison. Text and HTML both draw from it."""

from __future__ import annotations

import math

from circumflex.core.errors import count, listing
from circumflex.report import summary
from circumflex.report.layout import figures
from circumflex.results.comparison import SIGNIFICANCE, Comparison


def summarise_comparison(comparison: Comparison) -> summary.Summary:
    leader, board = comparison.leader, comparison.leaderboard
    n_methods = len(comparison.fits) + len(comparison.failures) + len(comparison.untried)
    notes = [f"{label} failed: {cause}" for label, cause in comparison.failures.items()]
    if comparison.untried:
        notes.append(
            f"Not finished by the time limit: {listing(comparison.untried, 30)}. Raise it, or use "
            "fewer resamples."
        )
    for label, fit in comparison.fits.items():
        notes += [f"{label}: {line}" for line in summary.note_lines(fit)]
    return summary.Summary(
        f"Comparison of {count(n_methods, 'method')}",
        summary.data_lines(leader),
        summary.cautions(leader),
        [f"{label}: {steps}" for label, steps in board["preprocess"].items() if steps],
        leader.facts.resampling,
        _table(comparison),
        _verdicts(comparison),
        notes,
    )


def _table(comparison: Comparison) -> summary.Table:
    board, leader = comparison.leaderboard, comparison.leader
    columns = {"model": list(board.index)}
    for name in [*leader.performance, f"{leader.metric}SD"]:
        if board[name].notna().any():
            columns[name] = figures(board[name].tolist())
    columns["seconds"] = ["" if math.isnan(s) else f"{s:.2f}" for s in board["seconds"]]
    columns["p"] = ["" if math.isnan(p) else f"{p:.3f}" for p in board["p_value"]]
    marks = dict.fromkeys(comparison.untried, "out of time") | {comparison.best_label: "best"}
    columns[""] = [
        "failed" if failure else marks.get(label, "not ruled out" * near)
        for label, failure, near in zip(
            board.index, board["failure"], board["near_best"], strict=True
        )
    ]
    return summary.Table(columns, list(board.index).index(comparison.best_label), named=True)


def _verdicts(comparison: Comparison) -> list[str]:
    board, label = comparison.leaderboard, comparison.best_label
    tune = board.loc[label, "best_tune"]
    lines = [f"Best by {comparison.leader.metric}: {label}{tune and ', with ' + tune}."]
    if board.index[0] != label:
        rival = "the model with no predictors" if board.index[0] == "null" else "the baseline"
        lines.append(f"No method scores better than {rival}.")
    near = [name for name in board.index[board["near_best"]] if name != label]
    if board["p_value"].notna().any():
        verdict = f"Too little evidence that these are worse: {listing(near, 30)}"
        lines.append(
            f"{verdict if near else 'All the others are worse'} "
            f"(corrected resampled t-test with Holm's adjustment, at {SIGNIFICANCE})."
        )
    else:
        lines.append("With one score for each method, their differences cannot be tested.")
    if len(comparison.fits) > 1 or comparison.leader.chose:
        lines.append(
            summary.corrected_sentence(
                comparison.corrected_performance(), comparison.best.estimates.choice or "tuning"
            )
        )
    if comparison.best.predictor is not comparison.leader.predictor:
        scores = summary.spell_scores(comparison.best.performance)
        return [
            *lines,
            *summary.threshold_lines(comparison.best),
            f"With that, {label} scores {scores}.",
        ]
    return [*lines, *summary.threshold_lines(comparison.best)]

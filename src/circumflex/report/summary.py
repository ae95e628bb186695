"""What there is to say about a trained model. Text and HTML both draw from it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from circumflex.analysis.new_values import NewValueScore
from circumflex.core.errors import count, keyword, listing
from circumflex.core.method import Params
from circumflex.core.notes import once_per_cause, spell_params
from circumflex.pipeline.shift import Shift
from circumflex.report.layout import figures, setting
from circumflex.results.trained import TrainedModel
from circumflex.search.selection import TOLERANCE_PERCENT

_MOST_ROWS = 30
_MOST_NOTES = 12
_MOST_UNUSED = 4
_MOST_KEPT = 8


@dataclass(frozen=True)
class Table:
    """Formatted cells by column. `marked` is the chosen row; `named` rows start with a name."""

    columns: dict[str, list[str]]
    marked: int | None = None
    named: bool = False

    @classmethod
    def of_rows(cls, headings: Sequence[str], rows: Sequence[Sequence[str]]) -> Table:
        return cls(
            {name: [row[at] for row in rows] for at, name in enumerate(headings)}, None, True
        )

    @property
    def rows(self) -> list[tuple[str, ...]]:
        return list(zip(*self.columns.values(), strict=True))


@dataclass(frozen=True)
class Summary:
    """`cautions` come before the scores, and `notes` after."""

    title: str
    data: list[str]
    cautions: list[str]
    steps: list[str]
    resampling: str
    table: Table | None
    verdicts: list[str]
    notes: list[str]


def summarise(fit: TrainedModel) -> Summary:
    facts = fit.facts
    steps = [f"{step.name}: {step.describe()}" for step in fit.predictor.steps if step.describe()]
    return Summary(
        facts.label if facts.label == facts.method else f"{facts.label} ({facts.method})",
        data_lines(fit),
        cautions(fit),
        steps or _member_steps(fit),
        facts.resampling,
        _member_table(fit) or (_score_table(fit) if fit.performance else None),
        _member_verdicts(fit) + _verdicts(fit),
        note_lines(fit),
    )


def data_lines(fit: TrainedModel) -> list[str]:
    facts, outcome = fit.facts, fit.schema.outcome
    size = f"{count(facts.n_rows, 'row')}, {count(len(fit.schema.columns), 'predictor')}"
    lines = [size + ", weighted" * facts.weighted]
    first, *more = outcome.describe(facts.outcome_counts)
    return [
        *lines,
        first + "; scores and predictions are on that scale" * fit.on_other_scale,
        *more,
        *fit.rescaling_notes(True),
    ]


def cautions(fit: TrainedModel) -> list[str]:
    return [*_new_value_lines(fit), *(note.message for note in fit.notes if note.kind == "data")]


def _new_value_lines(fit: TrainedModel) -> list[str]:
    found = fit.estimates.new_value
    if found is None or not found.clearly_worse:
        return []
    new, known = figures([found.new, found.known])
    return [
        f"For a new '{found.column}', {found.metric} is {new}, against {known} for one that the "
        f"model has met ({new_value_basis(found, fit)}). The other scores are for those that it "
        f"has met. If it will predict for new ones, give {keyword('groups', found.column)}."
    ]


def new_value_basis(found: NewValueScore, fit: TrainedModel) -> str:
    basis = f"measured in {count(found.n_folds, 'further fit')}"
    if found.member is not None:
        basis += f" of its heaviest member, {found.member}"
    if found.n_rows < fit.facts.n_rows:
        basis += f", on {found.n_rows:,} of the rows"
    return basis


def note_lines(fit: TrainedModel) -> list[str]:
    lines = once_per_cause(note for note in fit.notes if note.kind != "data")
    hidden = len(lines) - _MOST_NOTES
    return lines[:_MOST_NOTES] + [f"And {hidden:,} more, in .notes."] * (hidden > 0)


def varying(candidates: list[Params]) -> list[str]:
    """The parameters that take more than one value."""
    return [name for name in candidates[0] if len({repr(c.get(name)) for c in candidates}) > 1]


def corrected_sentence(scores: dict[str, float], choice: str) -> str:
    value, low, high = figures(list(scores.values()))
    return f"Corrected for {choice}: {next(iter(scores))} {value} (95% interval {low} to {high})."


def _shown_rows(fit: TrainedModel) -> list[int]:
    board = fit.board
    oriented = np.nan_to_num(board.oriented, nan=-np.inf)
    oriented[board.chosen] = np.inf
    return sorted(np.argsort(-oriented, kind="stable")[:_MOST_ROWS].tolist())


def _score_table(fit: TrainedModel) -> Table:
    board, rows = fit.board, _shown_rows(fit)
    columns = {
        name: [setting(board.candidates[row].get(name)) for row in rows]
        for name in varying(board.candidates)
    }
    for at, metric in enumerate(board.metrics):
        columns[metric.name] = figures(board.means[rows, at].tolist())
    if not np.isnan(board.deviations[rows, 0]).all():
        columns[f"{fit.metric}SD"] = figures(board.deviations[rows, 0].tolist())
    for name, values in board.extras.items():
        if name == "resamples":
            columns[name] = [str(value) for value in values[rows]]
        elif not name.endswith("Apparent"):
            columns[name] = figures(values[rows].tolist())
    return Table(columns, rows.index(board.chosen) if len(board.candidates) > 1 else None)


def _member_steps(fit: TrainedModel) -> list[str]:
    users: dict[str, list[str]] = {}
    for row in fit.estimates.members or ():
        if row["weight"] and row["preprocess"]:
            users.setdefault(row["preprocess"], []).append(row["model"])
    return [f"{steps}, for {listing(models, 4)}" for steps, models in users.items()]


def _member_table(fit: TrainedModel) -> Table | None:
    """The models that `auto` blended, and the best few of those that it did not."""
    if not fit.estimates.members:
        return None
    board = fit.leaderboard
    board = board.head(int((board["weight"] > 0).sum()) + _MOST_UNUSED)
    columns = {"model": list(board.index), fit.metric: figures(board[fit.metric].tolist())}
    columns["weight"] = [f"{weight:.2f}" if weight else "" for weight in board["weight"]]
    columns["adds"] = [f"{adds:.2g}" if adds and adds == adds else "" for adds in board["adds"]]
    return Table(columns | {"seconds": [f"{each:.1f}" for each in board["seconds"]]}, named=True)


def _member_verdicts(fit: TrainedModel) -> list[str]:
    if not fit.estimates.members:
        return []
    board = fit.leaderboard.sort_values(fit.metric, ascending=fit.board.sign < 0)
    lines = [
        f"The blend of {int((board['weight'] > 0).sum())} of {count(len(board), 'model')}, "
        f"allowing for every choice: {spell_scores(fit.performance)}."
    ]
    for label, row in board[board["readable"]].head(1).iterrows():
        lines.append(
            f"The best model that a person could read: {label} ({row['method']}, with "
            f"{row['best_tune']}), {spell_scores({fit.metric: row[fit.metric]})}."
        )
    return lines


def _verdicts(fit: TrainedModel) -> list[str]:
    board, lines = fit.board, []
    tuned = varying(board.candidates)
    if len(board.candidates) > _MOST_ROWS:
        lines.append(f"These are the best {_MOST_ROWS} of {len(board.candidates):,}; see .results.")
    constant = {k: v for k, v in (fit.facts.fixed | fit.best_tune).items() if k not in tuned}
    if constant:
        lines.append(f"Held constant: {spell_params(constant)}.")
    if tuned:
        chosen = spell_params({name: fit.best_tune[name] for name in tuned})
        lines.append(f"Chosen by {_rule(fit)}{_before(fit)}: {chosen}.")
    if fit.facts.edges:
        edges = " and ".join(f"the {edge} {name}" for name, edge in fit.facts.edges.items())
        lines.append(f"That is at the edge of the grid, with {edges}: a wider one may do better.")
    if fit.facts.learned:
        lines.append(
            f"Found in the resamples, for the final fit: {spell_params(fit.facts.learned)}."
        )
    if fit.chose:
        choice = fit.estimates.choice or "tuning"
        lines.append(corrected_sentence(fit.corrected_performance(), choice))
    if side := {"AUC" if name == "ROC" else name: v for name, v in fit.side_scores().items()}:
        lines.append(f"On the same held-out rows: {spell_scores(side)}.")
    if fit.baseline:
        lines.append(f"With no predictors (the null model): {spell_scores(fit.baseline)}.")
    for name, scores in fit.baselines.iloc[1:].iterrows():
        lines.append(f"The baseline '{name}', on the same rows: {spell_scores(scores.to_dict())}.")
    if len(ahead := fit.estimates_by_horizon()) > 1:
        steps = list(ahead)
        shown = dict.fromkeys(steps[round(at)] for at in np.linspace(0, len(steps) - 1, 4))
        scores = ", ".join(f"{figures([ahead[step][0]])[0]} at {step}" for step in shown)
        lines.append(f"{fit.metric} by steps ahead: {scores}. See .by_horizon.")
    if f"{fit.metric}632+" in board.extras:
        lines.append("The .632 rule flatters a model that memorises. Trust the 632+ column more.")
    if hasattr(fit.predictor.model, "verdict") and not fit.estimates.members:
        lines.append(fit.predictor.model.verdict())
    if fit.estimates.kept:
        often = fit.selection_frequency.head(_MOST_KEPT).loc[lambda shares: shares > 0]
        shares = ", ".join(f"'{name}' {share:.0%}" for name, share in often.items())
        lines.append(f"Kept most often in the resamples: {shares}. See .selection_frequency.")
    return [*lines, *threshold_lines(fit)]


def spell_scores(scores: dict[str, float]) -> str:
    return ", ".join(f"{name} {figures([value])[0]}" for name, value in scores.items())


def _rule(fit: TrainedModel) -> str:
    best = f"the {'largest' if fit.board.sign > 0 else 'smallest'} {fit.metric}"
    if (ideal := fit.board.metrics[0].ideal) is not None:
        best = f"the {fit.metric} nearest to {ideal:g}"
    return {
        "best": best,
        "oneSE": f"simplicity, within one standard error of {best}",
        "tolerance": f"simplicity, within {TOLERANCE_PERCENT}% of {best}",
    }[fit.control.selection]


def _before(fit: TrainedModel) -> str:
    """A later adjustment can leave another candidate with the best score."""
    oriented = np.nan_to_num(fit.board.oriented, nan=-np.inf)
    later = any(each.stage > Shift.stage for each in fit.predictor.adjustments)
    return ", before the change below" * bool(later and oriented.max() > oriented[fit.board.chosen])


def threshold_lines(fit: TrainedModel) -> list[str]:
    adjustments = fit.predictor.adjustments
    lines = list(filter(None, (each.describe(fit.schema.outcome) for each in adjustments)))
    if fit.threshold not in (None, 0.5):
        chance = f"{fit.threshold:.4g}"
        lines.append(f"Threshold: a row is '{fit.positive}' from a probability of {chance}.")
    return lines

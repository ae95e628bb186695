"""What there is to say about a trained model or a comparison. Text and HTML both lay it out."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from circumflex.analysis.reruns import NewValueScore
from circumflex.core.errors import count, keyword, listing, worded
from circumflex.core.layout import Table, figures, paragraphs, score, setting, wrapped
from circumflex.core.method import Params
from circumflex.core.notes import once_per_cause, spell_params
from circumflex.outcomes.series import Series
from circumflex.pipeline.monotone import rules_of, spell_rules
from circumflex.pipeline.probabilities import Shift
from circumflex.report.forecast import against_naive
from circumflex.results.comparison import SIGNIFICANCE, Comparison
from circumflex.results.forecasting import other_predictors
from circumflex.results.record import Record
from circumflex.results.trained import TrainedModel, record_of
from circumflex.search.base import TOLERANCE_PERCENT

_MOST_ROWS = 30
_MOST_NOTES = 12
_MOST_UNUSED = 4
_MOST_KEPT = 8


@dataclass(frozen=True)
class Lead:
    """All of one model's resampled scores, beside the null model's, and what bears on them."""

    heading: str
    table: Table | None
    remarks: list[str]

    def __str__(self) -> str:
        parts = wrapped([self.heading]), str(self.table or ""), wrapped(self.remarks)
        return "\n".join(filter(None, parts))


@dataclass(frozen=True)
class Summary:
    """`cautions` come before the `table`, and `notes` after.

    A blend's own scores are its `lead`, which comes first, and the `table` is of its members.
    """

    title: str
    data: list[str]
    cautions: list[str]
    steps: list[str]
    resampling: str
    table: Table | None
    verdicts: list[str]
    notes: list[str]
    lead: Lead | None = None
    caption: str = ""

    def __str__(self) -> str:
        steps = f"Preprocessing:\n{wrapped(self.steps, '  - ')}" if self.steps else ""
        resampling = wrapped([f"Resampling: {self.resampling}"]) if self.resampling else ""
        return paragraphs(
            self.title,
            str(self.lead or ""),
            wrapped(self.data),
            wrapped(self.cautions, "! "),
            "\n".join(filter(None, [steps, resampling])),
            "\n".join(filter(None, [self.caption, str(self.table or "")])),
            wrapped(self.verdicts),
            f"Notes:\n{wrapped(self.notes, '  - ')}" if self.notes else "",
        )


def summarise(fit: TrainedModel, name_resamples: bool = True) -> Summary:
    """A resample may be named after the group that it holds out, which a page may not show."""
    record = record_of(fit)
    facts = record.facts
    steps = [
        f"{step.name}: {step.describe()}"
        for step in record.shipped.one_period_ahead().predictor.steps
        if step.describe()
    ]
    summary = Summary(
        facts.label if facts.label == facts.method else f"{facts.label} ({facts.method})",
        [*_data_lines(record), *_monotone_lines(record, "Monotone")],
        cautions(record),
        steps or _member_steps(record),
        facts.resampling,
        None,
        [],
        _note_lines(record, name_resamples),
    )
    if not record.estimates.leaderboard:
        table = _score_table(record) if fit.performance else None
        verdicts = [*_tuning_lines(fit), *_score_lines(fit), *_further_lines(fit)]
        return replace(summary, table=table, verdicts=verdicts)
    weights = fit.leaderboard["weight"]
    blend = f"The blend of {int((weights > 0).sum())} of {count(len(weights), 'model')}"
    # A refit's scores do not allow for the earlier choices. Its corrected score does.
    allowing = "" if record.chose else ", allowing for every choice"
    alone = "alone" if fit.threshold in (None, 0.5) else "alone, without the threshold"
    return replace(
        summary,
        lead=_lead(fit, f"{blend}, by resampling{allowing}:", "blend"),
        caption=f"Each model {alone}:",
        table=_member_table(fit),
        verdicts=_readable_lines(fit),
    )


def cautions(record: Record) -> list[str]:
    return [
        *_new_value_lines(record),
        *(note.message for note in record.notes if note.kind == "data"),
    ]


def varying(candidates: list[Params]) -> list[str]:
    """The parameters that take more than one value."""
    return [name for name in candidates[0] if len({repr(c.get(name)) for c in candidates}) > 1]


def summarise_comparison(comparison: Comparison, name_resamples: bool = True) -> Summary:
    leader, board = record_of(comparison.leader), comparison.leaderboard
    n_methods = len(comparison.fits) + len(comparison.failures) + len(comparison.untried)
    notes = [f"{label} failed: {cause}" for label, cause in comparison.failures.items()]
    if comparison.untried:
        notes.append(
            f"Not finished by the time limit: {listing(comparison.untried, 30)}. Raise it, or use "
            "fewer resamples."
        )
    for label, fit in comparison.fits.items():
        notes += [f"{label}: {line}" for line in _note_lines(record_of(fit), name_resamples)]
    return Summary(
        f"Comparison of {count(n_methods, 'method')}",
        [*_data_lines(leader), *_monotone_methods(comparison)],
        cautions(leader),
        [f"{label}: {steps}" for label, steps in board["preprocess"].items() if steps],
        leader.facts.resampling,
        _comparison_table(comparison),
        _comparison_verdicts(comparison),
        notes,
    )


def model_text(fit: TrainedModel) -> str:
    return str(summarise(fit))


def comparison_text(comparison: Comparison) -> str:
    return str(summarise_comparison(comparison))


def refit_text(fit: TrainedModel, printed: str) -> str:
    """The scores of a model that was refitted for saving, and what the `printed` text lacks."""
    whole, rows = summarise(fit), count(record_of(fit).facts.n_rows, "row")
    heading = f"The model to be saved, refitted on all {rows}"
    heading += " and resampled again:" if fit.performance else "."
    _size, _outcome, *data = whole.data
    news = Summary(
        title="",
        lead=_lead(fit, heading, "refitted"),
        data=unsaid(data, printed),
        cautions=unsaid(whole.cautions, printed),
        steps=unsaid(whole.steps, printed),
        resampling="".join(unsaid([whole.resampling], printed)),
        table=None,
        verdicts=unsaid(_learned_lines(fit), printed),
        notes=unsaid(whole.notes, printed),
    )
    return str(news)


def unsaid(lines: Iterable[str], printed: str) -> list[str]:
    """The lines that are not in the `printed` text, however that was wrapped."""

    def folded(text: str) -> str:
        return " ".join(worded(text).casefold().split())

    said = folded(printed)
    return [line for line in lines if folded(line) not in said]


def _data_lines(record: Record) -> list[str]:
    facts = record.facts
    size = f"{count(facts.n_rows, 'row')}, {count(len(record.schema.columns), 'predictor')}"
    if isinstance(record.schema.outcome, Series):
        size = count(facts.n_rows, "row")
        if names := other_predictors(record.schema):
            size += f". Its forecast needs the coming values of {listing(names)}"
    if facts.weighted:
        size += ", weighted"
    outcome, *more = record.schema.outcome.describe(facts.outcome_counts)
    if record.shipped.on_other_scale:
        outcome += "; scores and predictions are on that scale"
    return [size, outcome, *more, *record.shipped.rescaling_notes(True)]


def _monotone_lines(record: Record, heading: str) -> list[str]:
    if not (rules := rules_of(record.predictor)):
        return []
    positive = record.schema.outcome.positive_label
    subject = "prediction" if positive is None else f"probability of '{positive}'"
    line = f"{heading}: the {subject} {spell_rules(rules)}."
    if record.estimates.leaderboard:
        line += " Only models that can keep to that were tried."
    return [line]


def _monotone_methods(comparison: Comparison) -> list[str]:
    alike: dict[str, list[str]] = {}
    for label, fit in comparison.fits.items():
        alike.setdefault(spell_rules(rules_of(record_of(fit).predictor)), []).append(label)
    return [
        line
        for labels in alike.values()
        for line in _monotone_lines(
            record_of(comparison.fits[labels[0]]), f"Monotone, in {listing(labels)}"
        )
    ]


def _new_value_lines(record: Record) -> list[str]:
    found = record.estimates.new_value
    if found is None or not found.clearly_worse:
        return []
    new, known = figures([found.new, found.known])
    return [
        f"For a new '{found.column}', {found.metric} is {new}, against {known} for one that the "
        f"model has met ({_new_value_basis(found, record)}). The other scores are for those that "
        f"it has met. If it will predict for new ones, give {keyword('groups', found.column)}."
    ]


def _new_value_basis(found: NewValueScore, record: Record) -> str:
    basis = f"measured in {count(found.n_folds, 'further fit')}"
    if found.member is not None:
        basis += f" of its heaviest member, {found.member}"
    if found.n_rows < record.facts.n_rows:
        basis += f", on {found.n_rows:,} of the rows"
    return basis


def _note_lines(record: Record, name_resamples: bool) -> list[str]:
    lines = once_per_cause((note for note in record.notes if note.kind != "data"), name_resamples)
    if len(lines) > _MOST_NOTES:
        lines[_MOST_NOTES:] = [f"And {len(lines) - _MOST_NOTES:,} more, in .notes."]
    return lines


def _corrected_sentence(scores: dict[str, float], record: Record) -> str:
    choice = record.estimates.choice or "tuning"
    value, low, high = figures(list(scores.values()))
    return f"Corrected for {choice}: {next(iter(scores))} {value} (95% interval {low} to {high})."


def _shown_rows(record: Record) -> list[int]:
    board = record.board
    oriented = np.nan_to_num(board.oriented, nan=-np.inf)
    oriented[board.chosen] = np.inf
    return sorted(np.argsort(-oriented, kind="stable")[:_MOST_ROWS].tolist())


def _score_table(record: Record) -> Table:
    board, rows = record.board, _shown_rows(record)
    columns = {
        name: [setting(board.candidates[row].get(name)) for row in rows]
        for name in varying(board.candidates)
    }
    for at, metric in enumerate(board.metrics):
        columns[metric.name] = figures(board.means[rows, at].tolist())
    if not np.isnan(board.deviations[rows, 0]).all():
        columns[f"{board.metrics[0].name}SD"] = figures(board.deviations[rows, 0].tolist())
    for name, values in board.extras.items():
        if name == "resamples":
            columns[name] = [str(value) for value in values[rows]]
        elif not name.endswith("Apparent"):
            columns[name] = figures(values[rows].tolist())
    marked = rows.index(board.chosen) if len(board.candidates) > 1 else None
    return Table(columns, marked, named=False)


def _member_steps(record: Record) -> list[str]:
    users: dict[str, list[str]] = {}
    for row in record.estimates.leaderboard or ():
        if row["weight"] and row["preprocess"]:
            users.setdefault(row["preprocess"], []).append(row["model"])
    return [f"{steps}, for {listing(models, 4)}" for steps, models in users.items()]


def _lead(fit: TrainedModel, heading: str, name: str) -> Lead:
    record = record_of(fit)
    if not fit.performance:
        return Lead(heading, None, _further_lines(fit))
    scores = fit.performance | _side_scores(fit)
    if (fairer := f"{fit.metric}632+") in record.board.extras:
        scores[fairer] = record.board.extras[fairer][record.board.chosen]
    columns = {"": list(scores), name: list(map(score, scores.values()))}
    _, low, high = fit.corrected_performance().values()
    # After a choice, the interval is around the corrected score, which has a line of its own.
    if low < high and not record.chose:
        columns[name][0], *ends = figures([scores[fit.metric], low, high])
        columns["95% interval"] = [" to ".join(ends), *[""] * (len(scores) - 1)]
    for rival, theirs in fit.baselines.iterrows():
        title = "null model (no predictors)" if rival == "null" else f"baseline '{rival}'"
        columns[title] = [score(theirs[each]) if each in theirs else "" for each in scores]
    remarks = [*_corrected_lines(fit), *_naive_lines(fit), *_further_lines(fit)]
    return Lead(heading, Table(columns), remarks)


def _member_table(fit: TrainedModel) -> Table:
    """The models that `auto` blended, the best few of the others, and the best readable one."""
    board = fit.leaderboard
    leading = board.index[: int((board["weight"] > 0).sum()) + _MOST_UNUSED]
    board = board[board.index.isin([*leading, *_best_readable(fit).index])]
    columns = {"model": list(board.index), fit.metric: figures(board[fit.metric].tolist())}
    columns["weight"] = [f"{weight:.2f}" if weight else "" for weight in board["weight"]]
    columns["adds"] = [f"{adds:.2g}" if abs(adds) > 0 else "" for adds in board["adds"]]
    columns["seconds"] = [f"{seconds:.1f}" for seconds in board["seconds"]]
    return Table(columns)


def _best_readable(fit: TrainedModel) -> pd.DataFrame:
    """Its row of the leaderboard, or no row."""
    board = fit.leaderboard.sort_values(fit.metric, ascending=record_of(fit).board.sign < 0)
    return board[board["readable"]].head(1)


def _readable_lines(fit: TrainedModel) -> list[str]:
    lines = []
    for label, row in _best_readable(fit).iterrows():
        tune = f", with {row['best_tune']}" if row["best_tune"] else ""
        method = f" ({row['method']}{tune})" if tune or row["method"] != label else ""
        lines.append(f"The best model that a person could read: {label}{method}.")
    return lines


def _tuning_lines(fit: TrainedModel) -> list[str]:
    record = record_of(fit)
    board, lines = record.board, []
    tuned = varying(board.candidates)
    if len(board.candidates) > _MOST_ROWS:
        lines.append(f"These are the best {_MOST_ROWS} of {len(board.candidates):,}; see .results.")
    constant = {k: v for k, v in (record.facts.fixed | fit.best_tune).items() if k not in tuned}
    if constant:
        lines.append(f"Held constant: {spell_params(constant)}.")
    if tuned:
        chosen = spell_params({name: fit.best_tune[name] for name in tuned})
        lines.append(f"Chosen by {_rule(fit)}{_before_adjusting(record)}: {chosen}.")
    if record.facts.edges:
        edges = " and ".join(f"the {edge} {name}" for name, edge in record.facts.edges.items())
        lines.append(f"That is at the edge of the grid, with {edges}: a wider one may do better.")
    return [*lines, *_learned_lines(fit)]


def _learned_lines(fit: TrainedModel) -> list[str]:
    if not (learned := record_of(fit).facts.learned):
        return []
    return [f"Found in the resamples, for the final fit: {spell_params(learned)}."]


def _corrected_lines(fit: TrainedModel) -> list[str]:
    record = record_of(fit)
    return [_corrected_sentence(fit.corrected_performance(), record)] if record.chose else []


def _side_scores(fit: TrainedModel) -> dict[str, float]:
    """Sens is left out where the model's own metrics have it, as Recall."""
    scores = record_of(fit).side_scores()
    return {k: v for k, v in scores.items() if k != "Sens" or "Recall" not in fit.performance}


def _score_lines(fit: TrainedModel) -> list[str]:
    """What a `Lead` has in its table, for a printout whose table is of candidates."""
    lines = _corrected_lines(fit)
    if side := _side_scores(fit):
        lines.append(f"On the same held-out rows: {_spell_scores(side)}.")
    if isinstance(record_of(fit).schema.outcome, Series):
        lines += [
            f"{line} That scores {_spell_scores(fit.baseline)}." for line in _naive_lines(fit)
        ]
    elif fit.baseline:
        lines.append(f"With no predictors (the null model): {_spell_scores(fit.baseline)}.")
    for name, scores in fit.baselines.iloc[1:].iterrows():
        lines.append(f"The baseline '{name}', on the same rows: {_spell_scores(scores.to_dict())}.")
    return lines


def _further_lines(fit: TrainedModel) -> list[str]:
    record, lines = record_of(fit), []
    if len(ahead := record.estimates_by_horizon()) > 1:
        steps = list(ahead)
        shown = dict.fromkeys(steps[round(at)] for at in np.linspace(0, len(steps) - 1, 4))
        scores = ", ".join(f"{score(ahead[step][0])} at {step}" for step in shown)
        lines.append(f"{fit.metric} by steps ahead: {scores}. See .by_horizon.")
    if f"{fit.metric}632+" in record.board.extras:
        lines.append("The .632 rule flatters a model that memorises. Trust the 632+ column more.")
    if (verdict := record.predictor.model.verdict()) and not record.estimates.leaderboard:
        lines.append(verdict)
    if record.estimates.selection_frequency:
        often = fit.selection_frequency.head(_MOST_KEPT).loc[lambda shares: shares > 0]
        shares = ", ".join(f"'{name}' {share:.0%}" for name, share in often.items())
        lines.append(f"Kept most often in the resamples: {shares}. See .selection_frequency.")
    return [*lines, *_threshold_lines(fit)]


def _naive_lines(fit: TrainedModel) -> list[str]:
    record, naive = record_of(fit), fit.baseline
    metric, outcome = record.board.metrics[0], record.schema.outcome
    if not isinstance(outcome, Series) or not naive or fit.method == outcome.null_name:
        return []
    return [against_naive(metric, fit.performance[metric.name], naive[metric.name], outcome)]


def _spell_scores(scores: dict[str, float]) -> str:
    return ", ".join(f"{name} {score(value)}" for name, value in scores.items())


def _rule(fit: TrainedModel) -> str:
    record = record_of(fit)
    best = f"the {'largest' if record.board.sign > 0 else 'smallest'} {fit.metric}"
    if (ideal := record.board.metrics[0].ideal) is not None:
        best = f"the {fit.metric} nearest to {ideal:g}"
    return {
        "best": best,
        "oneSE": f"simplicity, within one standard error of {best}",
        "tolerance": f"simplicity, within {TOLERANCE_PERCENT}% of {best}",
    }[fit.control.selection]


def _before_adjusting(record: Record) -> str:
    """A later adjustment can leave another candidate with the best score."""
    oriented = np.nan_to_num(record.board.oriented, nan=-np.inf)
    later = any(each.stage > Shift.stage for each in record.predictor.adjustments)
    is_beaten = oriented.max() > oriented[record.board.chosen]
    return ", before the change below" if later and is_beaten else ""


def _threshold_lines(fit: TrainedModel) -> list[str]:
    record = record_of(fit)
    adjustments = record.predictor.adjustments
    lines = list(filter(None, (each.describe(record.schema.outcome) for each in adjustments)))
    if fit.threshold not in (None, 0.5):
        chance = f"{fit.threshold:.4g}"
        lines.append(f"Threshold: a row is '{fit.positive}' from a probability of {chance}.")
    return lines


def _comparison_table(comparison: Comparison) -> Table:
    board, leader = comparison.leaderboard, comparison.leader
    columns = {"model": list(board.index)}
    for name in [*leader.performance, f"{leader.metric}SD"]:
        if board[name].notna().any():
            columns[name] = figures(board[name].tolist())
    columns["seconds"] = ["" if math.isnan(s) else f"{s:.2f}" for s in board["seconds"]]
    columns["p"] = ["" if math.isnan(p) else f"{p:.3f}" for p in board["p_value"]]
    marks = dict.fromkeys(board.index[board["near_best"]], "not ruled out")
    marks |= dict.fromkeys(comparison.untried, "out of time")
    marks |= dict.fromkeys(comparison.failures, "failed")
    marks[comparison.best_label] = "best"
    columns[""] = [marks.get(label, "") for label in board.index]
    return Table(columns, list(board.index).index(comparison.best_label))


def _comparison_verdicts(comparison: Comparison) -> list[str]:
    board, label = comparison.leaderboard, comparison.best_label
    tune = board.loc[label, "best_tune"]
    best = f"{label}, with {tune}" if tune else label
    lines = [f"Best by {comparison.leader.metric}: {best}."]
    if board.index[0] != label:
        nulls = {"null": "the model with no predictors", "snaive": "the seasonal naive forecast"}
        rival = nulls.get(board.index[0], "the baseline")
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
    leader, adjusted = record_of(comparison.leader), record_of(comparison.best)
    lines += _threshold_lines(comparison.best)
    if adjusted.predictor is not leader.predictor:
        lines.append(f"With that, {label} scores {_spell_scores(comparison.best.performance)}.")
    if len(comparison.fits) > 1 or leader.chose:
        lines.append(_corrected_sentence(comparison.corrected_performance(), adjusted))
    return lines

"""The first screen's further panels: ties, risks by a time and the hold-out; and its cautions."""

from __future__ import annotations

import math

import numpy as np

from circumflex.analysis.tally import Tally
from circumflex.core.errors import count, worded
from circumflex.core.layout import Table, rounded, short, span
from circumflex.metrics.evaluation import Evaluation
from circumflex.metrics.metric import named_metric
from circumflex.outcomes.survival import KaplanMeier, Survival, spell_time
from circumflex.report.counts import risk_table, tally_basis, tally_sentences
from circumflex.report.overview import Panel, Standing, glossary
from circumflex.report.sections import Section
from circumflex.report.summary import cautions
from circumflex.report.wording import event_name, follow_up_in_words, percent
from circumflex.results.comparison import Comparison
from circumflex.results.record import Record
from circumflex.results.trained import TrainedModel, record_of


def doubts(record: Record) -> list[str]:
    """What bears on trusting the model."""
    notes = (note for note in record.notes if note.kind == "data" and note.doubt != "")
    return [note.doubt or note.text for note in notes]


def remarks(record: Record) -> Section | None:
    """The notes on the data, with their advice, but for those that the cautions gave in full."""
    said = set(map(worded, doubts(record)))
    lines = [line for line in cautions(record) if line not in said]
    return Section("Notes on the table and the run", lines=lines) if lines else None


def ties(comparison: Comparison, basis: str = "") -> Panel:
    board, best = comparison.leaderboard, comparison.best_label
    null = record_of(comparison.leader).schema.outcome.null_name

    def spelled(labels: list[str]) -> str:
        return "; ".join(_method_name(comparison, label, null) for label in labels)

    tested = board.index[board["p_value"].notna()]
    near = [label for label in tested if board.loc[label, "near_best"]]
    ahead = list(board.index[: board.index.get_loc(best)])
    behind = [label for label in tested if label not in near and label not in ahead]
    tied, leader = [label for label in near if label in comparison.fits], spelled([best])
    if ahead:
        verdict = f"No method scores better than {spelled(ahead[:1])}."
    elif len(comparison.fits) == 1:
        verdict = f"Only {leader} was trained."
    elif not len(tested):
        verdict = f"{leader} scores best, but one test cannot tell that from chance."
    elif tied:
        verdict = f"{len(tied) + 1} methods are too close to call. {leader} scores best."
    else:
        verdict = f"{leader} is clearly the best of the methods."
    if not ahead and (rivals := [label for label in near if label not in comparison.fits]):
        verdict += f" It is not clearly better than {spelled(rivals)}."
    groups = {
        "Tied with the best": tied,
        "Clearly behind": behind,
        "Could not be trained": list(comparison.failures),
        "Out of time": list(comparison.untried),
    }
    lines = [f"{heading}: {spelled(labels)}." for heading, labels in groups.items() if labels]
    note = f"Every method was tested on the same rows. {basis}".strip()
    if tied:
        note += " A tie means that the gap could be chance, so a simpler one of them may serve."
    return Panel("ties", "Which method is best?", verdict, lines=lines, note=note)


def _method_name(comparison: Comparison, label: str, null: str) -> str:
    if label in comparison.fits:
        facts = comparison.fits[label].facts
        return f"{facts.label} ({label})" if label == facts.method != facts.label else short(label)
    if label == null:
        return "having no model" if null == "null" else "the naive forecast"
    return f"'{short(label)}'"


def risks(record: Record, tally: Tally | None) -> Panel | None:
    """The risk by a time, of all rows and of those that the model ranks low and high."""
    outcome, null = record.schema.outcome, record.predictor.null
    if not isinstance(outcome, Survival):
        return None
    time, note, lines = outcome.eval_times[-1], follow_up_in_words(record), []
    table = None if tally is None else risk_table(tally, outcome)
    if tally is not None and tally.risks is not None:
        overall, *thirds = tally.risks[:, -1, 1]
        if thirds and not math.isnan(thirds[0] + thirds[-1]):
            lines.append(
                f"It was {percent(thirds[0])} in the third of the rows that the model ranked "
                f"lowest, and {percent(thirds[-1])} in the third that it ranked highest."
            )
        note = f"Each cell has the predicted risk, and in brackets what happened. {note}"
    elif isinstance(null, KaplanMeier):
        overall = 1 - null.curve.at(np.array([time]))[0]
        note = f"That is in the training rows. {note}"
    else:
        return None
    verdict = (
        f"By time {spell_time(time)}, the risk of {event_name(record)} was {percent(overall)}."
    )
    if math.isnan(overall):
        verdict = f"These rows' follow-up ends before time {spell_time(time)}."
    return Panel("risks", "What is the risk?", verdict, [], lines, table, note)


def tally_on(record: Record, evaluation: Evaluation, is_rescaled: bool = False) -> Tally:
    """Of new rows, on the scale of the outcome's own column."""
    rows = evaluation.predictions
    return Tally.of(rows if is_rescaled else record.on_scale(rows, record.can_undo_scale))


def holdout_panel(lines: list[str], evaluation: Evaluation, is_refitted: bool, basis: str) -> Panel:
    rows = count(evaluation.n_rows, "row")
    verdict = f"The model never saw these {rows}."
    if is_refitted:
        verdict = "These figures are of an earlier model, and not of the saved one."
        basis += (
            f" That model never saw these {rows}. It was then trained again on all rows and saved, "
            "and the rest of this page is of the saved model."
        )
    return Panel("holdout", "On the rows held back", verdict, lines=lines, note=basis.strip())


def holdout_in_words(fit: TrainedModel, evaluation: Evaluation, is_refitted: bool) -> Panel:
    """`fit` is the model that the `evaluation` is of."""
    record = record_of(fit)
    metric, tally = record.board.metrics[0], tally_on(record, evaluation)
    if metric.name not in evaluation.scores:
        metric = named_metric(next(iter(evaluation)))
    rivals = {name: each[metric.name] for name, each in evaluation.baselines.items()}
    interval, lead = evaluation.intervals[metric.name], (math.nan, math.nan)
    standing = Standing(metric, evaluation.scores, {}, interval, lead, baselines=rivals)
    lines = [*tally_sentences(tally, record), *standing.sentences(fit)]
    return holdout_panel(lines, evaluation, is_refitted, tally_basis(tally, record))


def holdout_scores(evaluation: Evaluation, is_refitted: bool) -> Section:
    names = list(evaluation)
    columns = {
        "score": names,
        "earlier model" if is_refitted else "this model": [rounded(evaluation[n]) for n in names],
        "95% interval": [span(*evaluation.intervals[name]) for name in names],
    }
    for rival, theirs in evaluation.baselines.items():
        columns[f"'{rival}'"] = [rounded(theirs.scores.get(name, math.nan)) for name in names]
    lead = f"These {count(evaluation.n_rows, 'row')} were set aside before training."
    if is_refitted:
        lead += (
            " The scores are of the model that was trained without them. The saved model has seen "
            "them, so they cannot test it."
        )
    lead = " ".join([lead, *evaluation.cautions])
    return Section("Scores on the rows held back", lead, None, Table(columns), glossary(names))

"""Another model's predictions for the rows of an evaluation, put in the terms of the first."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError, keyword
from circumflex.core.model import Prediction
from circumflex.core.outcome import Outcome
from circumflex.intake import new_rows
from circumflex.metrics.evaluation import suited_metrics
from circumflex.metrics.metric import Metric
from circumflex.metrics.paired import PairedScores, Side
from circumflex.metrics.predicted_rows import PredictedRows
from circumflex.outcomes.survival import Survival, spell_time
from circumflex.pipeline.intervals import OriginalScale
from circumflex.pipeline.threshold import costs_among
from circumflex.results.record import Record
from circumflex.tables.column_types import level_key

_AGAINST = keyword("against")
#: A forest is nearly perfect on its own rows, so a few of them can decide a close comparison.
_FEW_SEEN = 0.02


def paired_scores(
    record: Record,
    ours: PredictedRows,
    rows: Dataset,
    other: Record,
    new: Any,
    y: Any,
    scale: OriginalScale,
) -> PairedScores:
    """`ours` are the predictions of `record` for the `rows` that it read from `new`.

    Its weights, groups, positive class and times serve for both models.
    """
    mine, outcome = record.schema.outcome, other.schema.outcome
    if (mine.outputs, mine.quantiles) != (outcome.outputs, outcome.quantiles):
        raise _another_outcome(mine, outcome)
    try:
        their_rows, _ = new_rows.read_new_rows(new, other.schema, y, False, False)
    except CircumflexError as error:
        raise CircumflexError(f"For the model in {_AGAINST}: {error.marked}") from None
    theirs, notes = _predictions(other, their_rows, mine)
    differ = record.schema.term.node != other.schema.term.node
    if differ and (record.shipped.on_other_scale or other.shipped.on_other_scale):
        scale = scale or True
        notes.append(
            f"One predicts {mine.name} and the other {outcome.name}, so both are scored on "
            f"{record.schema.term.sources[0]}, with a transformation undone to its "
            f"{'mean' if scale == 'mean' else 'median'}."
        )
    ours, theirs = record.on_scale(ours, scale), other.on_scale(theirs, scale)
    if mine.classes:
        classes = _joint_classes(ours.outcome, theirs.outcome)
        ours, theirs = _relabelled(ours, classes), _relabelled(theirs, classes)
        notes += _on_thresholds(record, other)
    same_rows = np.array_equal(np.asarray(rows.rows), np.asarray(their_rows.rows))
    if not same_rows or not _nearly_equal(ours.observed, theirs.observed):
        raise _another_outcome(mine, outcome)
    if ours.prediction.has_outputs != theirs.prediction.has_outputs:
        ours, theirs = (
            replace(each, prediction=Prediction(each.prediction.values)) for each in (ours, theirs)
        )
        if mine.classes:
            notes.append("Only one of them gives probabilities, so only classes are compared.")
    sides: dict[Side, bool] = {
        "this": _has_seen(record, rows),
        "other": _has_seen(other, their_rows),
    }
    flattered = tuple(side for side, seen in sides.items() if seen)
    theirs = replace(ours, prediction=theirs.prediction)
    return PairedScores(ours, theirs, _metrics(record, ours), flattered, tuple(notes))


def _metrics(record: Record, predictions: PredictedRows) -> tuple[Metric, ...]:
    """The cost under a cost rule, then those that the model was chosen by, and then the rest."""
    costs = costs_among(record.predictor.adjustments)
    leading = [*(costs.metrics[:1] if costs else ()), *record.board.metrics]
    places = {metric.name: at for at, metric in enumerate(leading)}
    # A score that is best at some ideal has no better side to its difference.
    suited = [each for each in suited_metrics(predictions, leading) if each.ideal is None]
    return tuple(sorted(suited, key=lambda metric: places.get(metric.name, len(places))))


def _has_seen(record: Record, rows: Dataset) -> bool:
    return any((record.share_seen(rows, use) or 0) >= _FEW_SEEN for use in record.sketches())


def _predictions(other: Record, rows: Dataset, mine: Outcome) -> tuple[PredictedRows, list[str]]:
    """The other model's predictions, with survival at the first one's times if it reaches them."""
    outcome, notes = other.schema.outcome, []
    if isinstance(outcome, Survival) and isinstance(mine, Survival):
        if max(mine.times) <= outcome.last_time:
            outcome = outcome.asking("survival", mine.times)
        else:
            notes.append(
                f"The other model knows nothing of time {spell_time(max(mine.times))}, so only "
                "their ranking of the rows is compared."
            )
    predicted = new_rows.predicted_for(other.predictor, replace(rows, outcome=outcome))
    prediction = Prediction(predicted.prediction.values) if notes else predicted.prediction
    if troubles := predicted.troubles():
        # Without its labels, since a report knows which are rare only in the first model's columns.
        causes, remarks = (
            tuple(replace(cause, labels=()) for cause in each)
            for each in (troubles.causes, troubles.remarks)
        )
        fate = "got the null model's prediction"
        troubles = replace(troubles, causes=causes, remarks=remarks, fate=fate)
        notes.append(f"For the other model, {troubles}")
    return PredictedRows(rows.outcome, rows.y, prediction), notes


def _joint_classes(mine: Outcome, theirs: Outcome) -> Outcome:
    known = set(map(level_key, mine.classes))
    more = [label for label in theirs.classes if level_key(label) not in known]
    if more and mine.n_classes == 2:
        raise _another_outcome(mine, theirs)
    return replace(mine, classes=(*mine.classes, *more))


def _relabelled(rows: PredictedRows, outcome: Outcome) -> PredictedRows:
    """With the classes in the order of another `outcome`, which has all of them."""
    keys = list(map(level_key, outcome.classes))
    places = np.array([keys.index(level_key(label)) for label in rows.outcome.classes])
    given, probabilities = rows.prediction.probabilities, None
    if given is not None:
        probabilities = np.zeros((len(rows), len(keys)))
        probabilities[:, places[: given.shape[1]]] = given
    prediction = Prediction(places[rows.prediction.values], probabilities)
    return replace(rows, outcome=outcome, observed=places[rows.observed], prediction=prediction)


def _on_thresholds(record: Record, other: Record) -> list[str]:
    mine, theirs = record.schema.outcome, other.schema.outcome
    own, cut = record.predictor.threshold(mine), other.predictor.threshold(theirs)
    if own is None or cut is None:
        return []
    if level_key(mine.positive_label) != level_key(theirs.positive_label):
        cut = 1 - cut
    if np.isclose(own, cut):
        return []
    return [
        f"Each classifies at its own threshold for '{mine.positive_label}': {own:.4g} for this "
        f"model, and {cut:.4g} for the other. Scores of probabilities do not depend on that."
    ]


def _nearly_equal(ours: Any, theirs: Any) -> bool:
    """But for the rounding that undoing a transformation leaves."""
    return bool(np.allclose(ours, theirs, rtol=1e-9, atol=1e-9 * np.abs(ours).max()))


def _another_outcome(mine: Outcome, theirs: Outcome) -> CircumflexError:
    return CircumflexError(
        f"This model predicts '{mine.name}', {mine.noun}, and the one in {_AGAINST} predicts "
        f"'{theirs.name}', {theirs.noun}. Those are not the same outcome in these rows. Give a "
        "model that was trained for the same one."
    )

"""Further scores from held-out predictions: corrected for tuning, by steps ahead, and others."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from circumflex.core.arrays import Array, Floats
from circumflex.core.model import Prediction
from circumflex.core.seeds import derive_seed
from circumflex.engine.history import History
from circumflex.engine.scoring import Scoreboard, resample_mean, simplest_first
from circumflex.metrics.correction import HeldOutCandidates, corrected_score
from circumflex.metrics.metric import named_metric, score_one

# With so many held-out predictions, a candidate that is not among the best never wins a draw.
_MOST_PREDICTIONS, _FEWEST_CANDIDATES = 20_000_000, 8


@dataclass(frozen=True)
class _Scored:
    history: History
    candidate: int
    score: float


def corrected_scores(runs: Sequence[tuple[History, Scoreboard]]) -> dict[str, float]:
    """The first metric and its 95% interval, for the best of all candidates of the `runs`.

    The run that was chosen comes first.
    """
    runs = [(history, board.with_roots_last()) for history, board in runs]
    first, board = runs[0]
    metric, reported = board.metrics[0], float(board.means[board.chosen, 0])
    rng = np.random.default_rng(derive_seed(first.seed, "correction"))
    estimates = corrected_score(contest_of(runs), metric, reported, rng)
    names = (metric.name, f"{metric.name}Lower", f"{metric.name}Upper")
    return dict(zip(names, estimates, strict=True))


def contest_of(runs: Sequence[tuple[History, Scoreboard]]) -> HeldOutCandidates:
    """The held-out predictions of the `runs`, which share their rows and resamples."""
    first, board = runs[0]
    data, rows, metric = first.data, first.held_out.rows, board.metrics[0]
    candidates = [each for history, scores in runs for each in _scored(history, scores)]
    room = max(_MOST_PREDICTIONS // len(rows), _FEWEST_CANDIDATES)
    ranked = np.argsort([-metric.oriented(each.score) for each in candidates], kind="stable")
    candidates = [candidates[at] for at in sorted(ranked[:room])]
    outputs = metric.needs_probabilities
    predictions = [each.history.predictions(each.candidate, None, outputs) for each in candidates]
    stacked = Prediction.stack([each.prediction for each in predictions])
    # Out of bag, each row is predicted from all the others, as if it were a fold of its own.
    out_of_bag = not len(first.experiment.resamples)
    return HeldOutCandidates(
        replace(predictions[0], prediction=stacked),
        np.array([each.score for each in candidates]),
        data.units[rows],
        np.arange(len(rows)) if out_of_bag else first.held_out.resample_of_each_entry(),
        _periods(first),
        sum(max(len(column.levels) - 1, 1) for column in data.columns),
    )


def _periods(history: History) -> Floats | None:
    """Time slices without a column of times go by the order of the rows."""
    rows, time = history.held_out.rows, history.data.time
    if time is not None:
        return np.asarray(time[rows])
    return rows.astype(np.float64) if history.experiment.resamples.goes_forward else None


def _scored(history: History, board: Scoreboard) -> list[_Scored]:
    """The complete candidates, simplest first, so that a tie goes as it did in tuning."""
    # Where a candidate goes on as the chosen one, it has that one's scores too.
    scores = board.by_resample
    means = board.average(np.where(np.isnan(scores), scores[board.chosen], scores))[:, 0]
    scored = np.asarray(np.isfinite(scores[:, :, 0]).any(axis=1))
    return [_Scored(history, at, means[at]) for at in simplest_first(history) if scored[at]]


def side_scores(history: History, board: Scoreboard) -> dict[str, float]:
    """The choice's scores in the metrics that its outcome and adjustments add to a printout."""
    known, chosen = {metric.name for metric in board.metrics}, board.chosen
    owners: tuple[Any, ...] = (history.data.outcome, *history.experiment.adjustments)
    names = [name for each in owners for name in each.side_metrics if name not in known]
    if not names or not history.held_out.has_outputs[chosen]:
        return {}
    scores = history.scores(tuple(map(named_metric, names)), np.array([chosen]))[chosen]
    return dict(zip(names, resample_mean(scores, board.sizes).tolist(), strict=True))


_MOST_STEPS = 100


def null_history(history: History) -> History:
    """The same resamples, with what the null model of each predicts."""
    data, values = history.data, []
    for train, test in history.experiment.resamples:
        model = data.outcome.null_model(data.take(train))
        values.append(model.predict_dataset(data.take(test).without_outcome()).values)
    return history.holding(Prediction(np.concatenate(values)))


def scores_by_horizon(
    history: History, candidate: int, steps: Array | None
) -> dict[int, list[float]]:
    """Each metric for the held-out rows of all slices, by their `steps` ahead.

    A long horizon is cut into stretches, each under its last step.
    """
    if steps is None:
        return {}
    distinct, predictions = np.unique(steps), history.predictions(candidate)
    scorable, by_end = [metric for metric in history.metrics if metric.can_score], {}
    for stretch in np.array_split(distinct, min(len(distinct), _MOST_STEPS)):
        scores = score_one(scorable, predictions.take(np.flatnonzero(np.isin(steps, stretch))))
        by_end[int(stretch[-1])] = [scores.get(each.name, np.nan) for each in history.metrics]
    return by_end

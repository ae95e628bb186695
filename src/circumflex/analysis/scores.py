"""Scores that follow from held-out predictions: corrected for tuning, and by the steps ahead."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from circumflex.core.arrays import Array, Floats
from circumflex.core.model import Prediction
from circumflex.core.seeds import derive_seed
from circumflex.engine.history import History
from circumflex.engine.scoring import Scoreboard, simplest_first
from circumflex.metrics.correction import HeldOutCandidates, corrected_score
from circumflex.metrics.metric import score_one

# With so many held-out predictions, a candidate that is not among the best never wins a draw.
_MOST_PREDICTIONS, _FEWEST_CANDIDATES = 20_000_000, 8


@dataclass(frozen=True)
class _Entrant:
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
    data, rows, outputs = first.data, first.held_out.rows, board.metrics[0].needs_probabilities
    entrants = [each for history, scores in runs for each in _entrants(history, scores)]
    room = max(_MOST_PREDICTIONS // len(rows), _FEWEST_CANDIDATES)
    ranked = np.argsort(
        [-board.metrics[0].oriented(each.score) for each in entrants], kind="stable"
    )
    entrants = [entrants[at] for at in sorted(ranked[:room])]
    predictions = [each.history.predictions(each.candidate, None, outputs) for each in entrants]
    # Out of bag, each row is predicted from all the others, as if it were a fold of its own.
    out_of_bag = not len(first.experiment.resamples)
    return HeldOutCandidates(
        replace(
            predictions[0], prediction=Prediction.stack([each.prediction for each in predictions])
        ),
        np.array([each.score for each in entrants]),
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


def _entrants(history: History, board: Scoreboard) -> list[_Entrant]:
    """The complete candidates, simplest first, so that a tie goes as it did in tuning."""
    # Where a candidate goes on as the chosen one, it has that one's scores too.
    scores = board.by_resample
    means = board.average(np.where(np.isnan(scores), scores[board.chosen], scores))[:, 0]
    scored = np.asarray(np.isfinite(scores[:, :, 0]).any(axis=1))
    return [_Entrant(history, at, means[at]) for at in simplest_first(history) if scored[at]]


_MOST_STEPS = 100


def scores_by_horizon(
    history: History, candidate: int, steps: Array | None
) -> dict[int, list[float]]:
    """Each metric for the held-out rows of all slices, by their `steps` ahead.

    A long horizon is cut into stretches, each under its last step.
    """
    if steps is None:
        return {}
    distinct = np.unique(steps)
    ends = np.array(
        [part[-1] for part in np.array_split(distinct, min(len(distinct), _MOST_STEPS))]
    )
    stretch, predictions = np.searchsorted(ends, steps), history.predictions(candidate)
    scorable = [metric for metric in history.metrics if metric.can_score]
    scores = (
        score_one(scorable, predictions.take(np.flatnonzero(stretch == at)))
        for at in range(len(ends))
    )
    return {
        int(end): [each.get(metric.name, np.nan) for metric in history.metrics]
        for end, each in zip(ends, scores, strict=True)
    }

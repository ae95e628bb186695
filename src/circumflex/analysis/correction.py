"""The score of a choice, without the optimism of having chosen it.

This is the bootstrap bias correction of Tsamardinos, Greasidou and Borboudakis (2018): choose
again on each bootstrap sample of the held-out rows, and score that choice on the rows left over.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from circumflex.core.arrays import Floats, Ints
from circumflex.core.dataset import Dataset
from circumflex.core.prediction import Prediction
from circumflex.core.seeds import derive_seed
from circumflex.engine.history import History
from circumflex.engine.scoring import Scoreboard, mean_and_deviation, simplest_first
from circumflex.metrics.answers import Answers
from circumflex.metrics.metric import Metric, score_all, score_reweighted

_MOST_DRAWS, _FEWEST_DRAWS = 400, 60
_FEWEST_CANDIDATES = 8
# Draws times candidates times held-out predictions. Ranking and users' functions cost more.
_CELLS, _COSTLY_CELLS = 200_000_000, 10_000_000
_CALLS = 4_000
_CELLS_AT_ONCE = 4_000_000
# From this many rows or groups on, they are drawn in blocks, each of which is scored once.
_MANY_UNITS, _N_BLOCKS = 2_000, 40


@dataclass(frozen=True)
class _Entrant:
    history: History
    candidate: int
    score: float


def corrected_scores(
    runs: Sequence[tuple[History, Scoreboard]], reported: float
) -> dict[str, float]:
    """The first metric and its 95% interval, for the best of all candidates of the `runs`."""
    first, board = runs[0]
    metric, sign = board.metrics[0], board.sign
    entrants = [each for history, scores in runs for each in _entrants(history, scores)]
    rng = np.random.default_rng(derive_seed(first.seed, "correction"))
    units = np.unique(first.data.units[first.held_out.rows], return_inverse=True)[1]
    if units.max() + 1 >= _MANY_UNITS and _common_enough(first.data):
        inside, outside = _by_blocks(entrants, metric, units, rng)
    else:
        entrants, n_draws = _within_budget(entrants, metric, len(units))
        inside, outside = _by_units(_stacked(entrants, metric), metric, units, n_draws, rng)
    winners = np.where(np.isnan(inside), -np.inf, sign * inside).argmax(axis=1)
    scores = outside[np.arange(len(winners)), winners]
    scores = scores[np.isfinite(scores)]
    estimates = np.array([reported, np.nan, np.nan])
    if len(scores):
        # Pooled rows and resample means differ a little for every candidate, chosen or not.
        typical = mean_and_deviation(outside.T[:, :, None])[0][:, 0]
        scores += np.nanmedian([each.score for each in entrants] - typical)
        centre = (
            sign * min(sign * scores.mean(), sign * reported) if len(entrants) > 1 else reported
        )
        estimates = np.array(
            [centre, *(np.quantile(scores, [0.025, 0.975]) + centre - scores.mean())]
        )
        # The shifts must not carry a bound past what the metric can be.
        known = np.append(outside[np.isfinite(outside)], centre)
        estimates = estimates.clip(known.min(), known.max())
    names = (metric.name, f"{metric.name}Lower", f"{metric.name}Upper")
    return dict(zip(names, estimates.tolist(), strict=True))


def _entrants(history: History, board: Scoreboard) -> list[_Entrant]:
    """The complete candidates, simplest first, so that a tie goes as it did in tuning."""
    # Where a candidate goes on as the chosen one, it has that one's scores too.
    scores = board.by_resample[:, :, :1]
    means = mean_and_deviation(np.where(np.isnan(scores), scores[board.chosen], scores))[0][:, 0]
    scored = np.asarray(np.isfinite(scores).any(axis=(1, 2)))
    return [_Entrant(history, at, means[at]) for at in simplest_first(history) if scored[at]]


def _within_budget(
    entrants: list[_Entrant], metric: Metric, n_entries: int
) -> tuple[list[_Entrant], int]:
    """With many rows, fewer draws suffice, and a candidate far behind never wins one."""
    cheap = metric.built_in and not metric.needs_probabilities
    scorings = (_CELLS if cheap else _COSTLY_CELLS) // max(n_entries, 1)
    scorings = scorings if metric.built_in else min(scorings, _CALLS)
    room = max(scorings // _FEWEST_DRAWS, _FEWEST_CANDIDATES)
    ranked = np.argsort([-each.score if metric.maximize else each.score for each in entrants])
    kept = [entrants[at] for at in sorted(ranked[:room])]
    return kept, int(np.clip(scorings // max(len(kept), 1), _FEWEST_DRAWS, _MOST_DRAWS))


def _stacked(entrants: list[_Entrant], metric: Metric) -> Answers:
    def answers(entrant: _Entrant) -> Answers:
        return entrant.history.answers(entrant.candidate, None, metric.needs_probabilities)

    predictions = Prediction.stack([answers(each).prediction for each in entrants])
    return replace(answers(entrants[0]), prediction=predictions)


def _by_units(
    answers: Answers, metric: Metric, units: Ints, n_draws: int, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """(draws, candidates) scores on the drawn rows and on the others. Groups are drawn whole."""
    inside, outside = [], []
    step = max(1, _CELLS_AT_ONCE // len(units))
    for start in range(0, n_draws, step):
        copies = _copies(int(units.max()) + 1, min(step, n_draws - start), rng)[:, units]
        inside.append(score_reweighted(metric, answers, copies))
        outside.append(score_reweighted(metric, answers, copies == 0))
    return np.concatenate(inside), np.concatenate(outside)


def _by_blocks(
    entrants: list[_Entrant], metric: Metric, units: Ints, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """The same for many rows, where a score is close to the mean of random blocks' scores."""
    blocks = (rng.permutation(int(units.max()) + 1) % _N_BLOCKS).astype(np.uint8)[units]
    members = np.split(np.argsort(blocks, kind="stable"), np.bincount(blocks).cumsum()[:-1])
    step, parts = max(1, _CELLS_AT_ONCE // len(units)), []
    for start in range(0, len(entrants), step):
        answers = _stacked(entrants[start : start + step], metric)
        parts.append([score_all([metric], answers.take(some))[:, 0] for some in members])
    scores = np.hstack(parts)
    known = np.isfinite(scores) * np.bincount(blocks, answers.weights_or_ones)[:, None]
    copies = _copies(_N_BLOCKS, 2 * _MOST_DRAWS, rng)
    with np.errstate(invalid="ignore"):
        inside, outside = (
            w @ (np.nan_to_num(scores) * known) / (w @ known) for w in (copies, copies == 0)
        )
    return inside, outside


def _copies(n_units: int, n_draws: int, rng: np.random.Generator) -> Ints:
    draws = rng.integers(n_units, size=(n_draws, n_units))
    return np.array([np.bincount(draw, minlength=n_units) for draw in draws])


def _common_enough(data: Dataset) -> bool:
    """Whether a block will have a few rows of every class."""
    return not data.outcome.classes or np.bincount(data.y).min() >= 5 * _N_BLOCKS

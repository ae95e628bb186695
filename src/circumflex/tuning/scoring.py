"""From held-out predictions to each candidate's scores."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from circumflex.core.arrays import Floats, Ints
from circumflex.core.dataset import Dataset
from circumflex.core.errors import count
from circumflex.core.method import Params
from circumflex.core.notes import Note
from circumflex.core.state import storable
from circumflex.metrics.answers import Answers
from circumflex.metrics.metric import Metric, score_all
from circumflex.tuning.held_out import HeldOut

_BOOTSTRAP_SHARE = 1 - np.exp(-1)
_MOST_PAIRS = 100_000
_CELLS_AT_ONCE = 4_000_000


@storable("scoreboard")
@dataclass(frozen=True, eq=False)
class Scoreboard:
    """`by_resample` is (candidates, resamples, metrics); pooled schemes have one resample.

    `means` and `deviations` are (candidates, metrics), NaN for a candidate without a score.
    `extras` holds further columns of the results table.
    """

    candidates: list[Params]
    metrics: tuple[Metric, ...]
    resample_names: list[str]
    by_resample: Floats
    means: Floats
    deviations: Floats
    extras: dict[str, Any] = field(default_factory=dict)
    chosen: int = 0

    @property
    def sign(self) -> int:
        """Times the first metric, this makes larger better."""
        return 1 if self.metrics[0].maximize else -1


def score_resamples(
    held_out: HeldOut, data: Dataset, metrics: Sequence[Metric], pooled: bool
) -> Floats:
    """(candidates, resamples, metrics), with NaN where a candidate has no predictions."""
    resamples = [None] if pooled else range(held_out.n_resamples)
    needed = any(metric.needs_probabilities for metric in metrics)
    scores = np.full((len(held_out.done), len(resamples), len(metrics)), np.nan)
    for slot, resample in enumerate(resamples):
        present = held_out.complete if resample is None else held_out.done[:, slot].nonzero()[0]
        n_rows = len(held_out.rows if resample is None else held_out.rows[held_out.span(slot)])
        for some in batches(present, n_rows):
            scores[some, slot] = score_all(metrics, held_out.answers(data, some, resample, needed))
    return scores


def batches(candidates: Ints, n_rows: int) -> list[Ints]:
    """The candidates, a few at a time where there are many rows."""
    size = max(1, _CELLS_AT_ONCE // max(n_rows, 1))
    return [candidates[start : start + size] for start in range(0, len(candidates), size)]


def drop_undefined(
    scores: Floats, complete: Ints, metrics: Sequence[Metric], names: Sequence[str]
) -> list[Note]:
    """Where a metric is undefined for one complete candidate, blank it for all, in place."""
    notes = []
    for position, metric in enumerate(metrics):
        undefined = np.isnan(scores[complete, :, position])
        # A candidate that is never scored cannot win, and takes no resample with it.
        scored = ~undefined.all(axis=1)
        left_out = np.flatnonzero(undefined[scored if scored.any() else slice(None)].any(axis=0))
        scores[:, left_out, position] = np.nan
        message = (
            f"{metric.name} is undefined in {len(left_out)} of {count(len(names), 'resample')}, "
            "left out of its mean for all candidates."
        )
        notes += [Note("warning", message, names[resample]) for resample in left_out.tolist()]
    return notes


def mean_and_deviation(scores: Floats) -> tuple[Floats, Floats]:
    """Over the resamples that have a score."""
    n = (~np.isnan(scores)).sum(axis=1)
    with np.errstate(invalid="ignore", divide="ignore"):
        means = np.nansum(scores, axis=1) / n
        squares = np.nansum((scores - means[:, None]) ** 2, axis=1)
        return means, np.where(n > 1, np.sqrt(squares / (n - 1)), np.nan)


def blend_632(board: Scoreboard, apparent: HeldOut, data: Dataset) -> Scoreboard:
    """Efron's .632 estimates, and the .632+ one (Efron and Tibshirani 1997) of the first metric."""
    in_sample = score_resamples(apparent, data, board.metrics, pooled=True)[:, 0]
    by_chance = np.full(len(in_sample), np.nan)
    for candidate in apparent.complete:
        answers = _unpaired(apparent.answers(data, np.array([candidate])))
        by_chance[candidate] = score_all(board.metrics[:1], answers)[0, 0]
    fitted, tested, chance = (
        -board.sign * a for a in (in_sample[:, 0], board.means[:, 0], by_chance)
    )
    capped = np.minimum(tested, chance)
    with np.errstate(invalid="ignore", divide="ignore"):
        overfit = np.where(capped > fitted, (capped - fitted) / (chance - fitted), 0.0)
    share, rest = _BOOTSTRAP_SHARE, 1 - _BOOTSTRAP_SHARE
    extra = (capped - fitted) * share * rest * overfit / (1 - rest * overfit)
    plus = -board.sign * (rest * fitted + share * tested + extra)
    extras = {f"{m.name}Apparent": in_sample[:, i] for i, m in enumerate(board.metrics)}
    return replace(
        board,
        means=share * board.means + rest * in_sample,
        extras={f"{board.metrics[0].name}632+": plus, **extras, **board.extras},
    )


def _unpaired(answers: Answers) -> Answers:
    """Every truth beside every prediction, or an even sample of those pairs."""
    n = len(answers.observed)
    order = np.random.default_rng(0).permutation(n)
    lags = np.arange(n) if n * n <= _MOST_PAIRS else 1 + np.arange(max(1, _MOST_PAIRS // n))
    truths = np.tile(order, len(lags))
    guesses = order[(np.arange(n) + lags[:, None]).ravel() % n]
    weights = None if answers.weights is None else answers.weights[truths]
    return Answers(
        answers.outcome, answers.observed[truths], answers.prediction[:, guesses], weights
    )

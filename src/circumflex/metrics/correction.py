"""The score of a choice, without the optimism of having chosen it, and its interval.

This is the bootstrap bias correction of Tsamardinos, Greasidou and Borboudakis (2018): choose
again on each bootstrap sample of the held-out rows, and score that choice on the rows left over.

A bootstrap takes the predictions as fixed, but folds train on each other's rows. Part of a model's
prediction for row i is noise that it learned from row j, and in another fold the same chance
likeness helps to predict j from i. So that pair enters the score twice, and its variance four
times, where a bootstrap of the predictions counts it twice. The true variance is the bootstrap's
times `1 + mutual_share * interaction * noise_share`, which is from 1 to 2.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
import scipy
from numpy.random import Generator

from circumflex.core.arrays import Floats, Ints, dense_ranks
from circumflex.metrics.inference import LEVEL
from circumflex.metrics.metric import Metric, score_all, score_reweighted
from circumflex.metrics.predicted_rows import PredictedRows
from circumflex.resampling.drawing import bootstrap_counts

_MOST_DRAWS, _FEWEST_DRAWS = 400, 60
_FEWEST_CANDIDATES = 8
# Draws times candidates times held-out predictions. Ranking and users' functions cost more.
_CELLS, _COSTLY_CELLS = 200_000_000, 10_000_000
_CALLS = 4_000
# From this many rows or groups on, they are drawn in blocks, each of which is scored once.
_MANY_UNITS, _N_BLOCKS = 2_000, 40
_ROWS_PER_BLOCK = 10
#: Few enough that a block outlasts what neighbouring periods share, and enough for a t interval.
_N_TIME_BLOCKS = 10

_MOST_UNITS, _MOST_PAIRED, _N_DRAWS = 500, 100, 200
#: 1.96 standard errors, each as large as it is with no skill at all.
_DOUBT = 1.96 * math.sqrt(2)


@dataclass(frozen=True)
class HeldOutCandidates:
    """The stacked `predictions` of candidates, simplest first, and where each entry is from.

    `scores` are the candidates' own, as tuning had them. Entries of one of the `units` are of one
    row or one group. With `periods`, every resample trained on earlier rows only. `n_columns` is
    the width of the table that the models learned from.
    """

    predictions: PredictedRows
    scores: Floats
    units: Ints
    resamples: Ints
    periods: Floats | None
    n_columns: int


def corrected_score(
    candidates: HeldOutCandidates, metric: Metric, reported: float, rng: Generator
) -> tuple[float, float, float]:
    """The score of the best candidate on new rows, and the bounds of its 95% interval."""
    blocks = _blocks(candidates, rng)
    n_blocks, predictions = int(blocks.max()) + 1, candidates.predictions
    if n_blocks < 2:
        return reported, np.nan, np.nan
    if _is_large(candidates):
        copies = bootstrap_counts(n_blocks, 2 * _MOST_DRAWS, rng)
        inside, outside = _by_blocks(predictions, metric, blocks, copies)
    else:
        candidates, n_draws = _within_budget(candidates, metric)
        copies = bootstrap_counts(n_blocks, n_draws, rng)
        inside = score_reweighted(metric, candidates.predictions, copies, blocks)
        outside = score_reweighted(metric, candidates.predictions, copies == 0, blocks)
    # A score is undefined for all candidates alike, as where the rows have one class.
    usable = np.isfinite(inside).any(axis=1) & np.isfinite(outside).any(axis=1)
    if usable.sum() < 2:
        return reported, np.nan, np.nan
    # The rows left over are fewer than all, and their score varies by this much more.
    excess = float(np.sqrt(np.mean(n_blocks / (copies[usable] == 0).sum(axis=1) - 1)))
    draws = _Draws(_filled(inside[usable]), _filled(outside[usable]), metric, excess)
    offset = np.nanmedian(candidates.scores - draws.outside.mean(axis=0))
    floor = 0.0 if min(draws.outside.min(), reported) >= 0 else -np.inf
    is_bounded = metric.maximize and metric.ideal is None
    ceiling = 1.0 if is_bounded and max(draws.outside.max(), reported) <= 1 else np.inf
    factor = _error_factor(candidates, metric, draws, rng) if candidates.periods is None else 1.0
    # The noise between the candidates is no more than all that tells them apart.
    score = draws.with_noise_times(float(np.clip(draws.separation, 1, factor))).score
    draws = draws.with_noise_times(factor)
    # Pooled rows and resample means differ a little for every candidate, chosen or not.
    centre = score + offset
    if len(candidates.scores) == 1 or metric.oriented(centre) > metric.oriented(reported):
        centre = reported
    reach = float(scipy.special.stdtrit(n_blocks - 1, (1 + LEVEL) / 2))
    margins = _margins(score, reach * draws.errors(), ceiling - floor == 1)
    centre, lower, upper = (centre + np.array([0, *margins])).clip(floor, ceiling).tolist()
    return centre, lower, upper


def mutual_share(units: Ints, resamples: Ints, rng: Generator) -> float:
    """How far training on j to predict i goes with the reverse: 1 for folds, 0 for one split."""
    some = rng.permutation(np.unique(units))[:_MOST_PAIRED]
    entries = np.isin(units, some)
    rows, columns = dense_ranks(units[entries]), dense_ranks(resamples[entries])
    held_out = np.zeros((len(some), columns.max() + 1))
    held_out[rows, columns] = 1
    predicted_from = held_out @ (1 - held_out).T
    total = np.square(predicted_from).sum()
    return float((predicted_from * predicted_from.T).sum() / total) if total else 0.0


def interaction(
    predictions: PredictedRows, metric: Metric, units: Ints, rng: Generator
) -> tuple[float, float]:
    """One model's variance when predictions meet outcomes at random, over its whole variance; and
    its score then. The ratio is 1 or more for an AUC, but near 0 for a weak model's RMSE.
    """
    order = rng.permutation(len(units))
    one_each = order[np.unique(units[order], return_index=True)[1]]
    some = predictions.take(rng.permutation(one_each)[:_MOST_UNITS])
    n_rows = len(some)
    shuffles = rng.permuted(np.tile(np.arange(n_rows), (_N_DRAWS, 1)), axis=1)
    shuffled = score_all([metric], replace(some, prediction=some.prediction[shuffles]))
    # How often each bootstrap sample holds each of them.
    copies = rng.multinomial(n_rows, np.full(n_rows, 1 / n_rows), _N_DRAWS)
    drawn = score_reweighted(metric, some.stacked(), copies)
    shuffled, drawn = shuffled[np.isfinite(shuffled)], drawn[np.isfinite(drawn)]
    if not len(shuffled) or not len(drawn) or not drawn.var():
        return 1.0, math.nan
    return float(shuffled.var() / drawn.var()), float(shuffled.mean())


def degrees_of_freedom(n_units: int, n_columns: int) -> float:
    """Those of a linear model or, if more, of a smoother at its best bandwidth."""
    return float(max(n_columns, n_units ** (n_columns / (n_columns + 4))))


def noise_share(skill: float, freedom: float) -> float:
    """The most of a model's predictions that can be noise, given its `skill` in standard errors.

    A score with p degrees of freedom that learns a signal of strength t has p / (t + p) of
    noise, and a skill of t / sqrt(t + p). The skill is taken at its lower confidence bound.
    """
    if not skill > _DOUBT:
        return 1.0
    square = (skill - _DOUBT) ** 2
    strength = (square + math.sqrt(square**2 + 4 * square * freedom)) / 2
    return freedom / (strength + freedom)


@dataclass(frozen=True)
class _Draws:
    """(draws, candidates) scores on the drawn rows, and on those left over.

    The latter are fewer than all the rows, and their spread is `excess` times as large.
    """

    inside: Floats
    outside: Floats
    metric: Metric
    excess: float

    @property
    def winners(self) -> Ints:
        return np.asarray(self.metric.oriented(self.inside).argmax(axis=1))

    @property
    def score(self) -> float:
        return float(self.outside[np.arange(len(self.outside)), self.winners].mean())

    @property
    def separation(self) -> float:
        """The spread of the candidates' scores, over the spread that noise alone would give."""
        means = self.outside.mean(axis=0)
        by_noise = (self.outside - means).var(axis=1).mean() / self.excess**2
        return float(np.sqrt(means.var() / by_noise)) if by_noise else 1.0

    def with_noise_times(self, factor: float) -> _Draws:
        """The draws, were all noise that many times as large."""
        inside, outside = (
            scores.mean(axis=0) + factor * (scores - scores.mean(axis=0))
            for scores in (self.inside, self.outside)
        )
        return replace(self, inside=inside, outside=outside)

    def errors(self) -> Floats:
        """A draw from the error of `score`, for each draw of rows.

        The score averages the candidates by how often each wins, so it has that average's error.
        The winner's own counts too, as far as the candidates differ by more than noise.
        """
        n_draws, n_candidates = self.outside.shape
        means = self.outside.mean(axis=0)
        errors = (self.outside - means) / self.excess
        average = errors @ np.bincount(self.winners, minlength=n_candidates) / n_draws
        own = errors[np.arange(n_draws), self.winners] - average
        real_share = 1 - 1 / max(self.separation, 1) ** 2
        return np.asarray(average + np.sqrt(real_share) * (own - own.mean()))


def _margins(score: float, errors: Floats, is_share: bool) -> Floats:
    """The spread of the `errors` below zero, and above it."""
    sides = np.array([errors.clip(max=0), errors.clip(min=0)])
    margins: Floats = np.array([-1, 1]) * np.sqrt(2 * np.square(sides).mean(axis=1))
    if not is_share or not 0 < score < 1:
        return margins
    # A share that came out too high also shows too little spread. Its log odds do not.
    return np.asarray(
        scipy.special.expit(scipy.special.logit(score) + margins / (score * (1 - score))) - score
    )


def _error_factor(
    candidates: HeldOutCandidates, metric: Metric, draws: _Draws, rng: Generator
) -> float:
    """The true standard error, over the one that a bootstrap of fixed predictions finds."""
    best = int(np.nanargmax(metric.oriented(candidates.scores)))
    mutual = mutual_share(candidates.units, candidates.resamples, rng)
    error = draws.outside[:, best].std() / draws.excess
    if not mutual or not error:
        return 1.0
    predictions = replace(
        candidates.predictions, prediction=candidates.predictions.prediction[best]
    )
    ratio, unskilled = interaction(predictions, metric, candidates.units, rng)
    skill = (metric.oriented(draws.score) - metric.oriented(unskilled)) / (
        error * np.sqrt(max(ratio, 1e-12))
    )
    freedom = degrees_of_freedom(len(np.unique(candidates.units)), candidates.n_columns)
    return float(np.sqrt(1 + mutual * min(ratio, 1) * noise_share(skill, freedom)))


def _blocks(candidates: HeldOutCandidates, rng: Generator) -> Ints:
    """What is drawn whole: stretches of time, units, or random blocks of very many units."""
    if candidates.periods is not None:
        periods = dense_ranks(candidates.periods)
        n_periods = int(periods.max()) + 1
        return np.asarray(periods * min(_N_TIME_BLOCKS, n_periods) // n_periods)
    units = dense_ranks(candidates.units)
    return (rng.permutation(units.max() + 1) % _N_BLOCKS)[units] if _is_large(candidates) else units


def _is_large(candidates: HeldOutCandidates) -> bool:
    """Whether there are so many rows, of every class, that a score is the mean of blocks'."""
    first = np.unique(candidates.units, return_index=True)[1]
    outcome, observed = candidates.predictions.outcome, candidates.predictions.observed[first]
    return (
        len(first) >= _MANY_UNITS
        and outcome.effective_size(observed) >= _ROWS_PER_BLOCK * _N_BLOCKS
    )


def _within_budget(candidates: HeldOutCandidates, metric: Metric) -> tuple[HeldOutCandidates, int]:
    """With many rows, fewer draws suffice, and a candidate far behind never wins one."""
    cheap = metric.built_in and not metric.needs_probabilities
    scorings = (_CELLS if cheap else _COSTLY_CELLS) // len(candidates.units)
    scorings = scorings if metric.built_in else min(scorings, _CALLS)
    room = max(scorings // _FEWEST_DRAWS, _FEWEST_CANDIDATES)
    kept = np.sort(np.argsort(-metric.oriented(candidates.scores))[:room])
    predictions = replace(
        candidates.predictions, prediction=candidates.predictions.prediction[kept]
    )
    n_draws = int(np.clip(scorings // len(kept), _FEWEST_DRAWS, _MOST_DRAWS))
    n_draws = min(n_draws, max(_COSTLY_CELLS // len(candidates.units), _FEWEST_DRAWS))
    return replace(candidates, predictions=predictions, scores=candidates.scores[kept]), n_draws


def _by_blocks(
    predictions: PredictedRows, metric: Metric, blocks: Ints, copies: Ints
) -> tuple[Floats, Floats]:
    """(draws, candidates) scores on the drawn blocks and on the others.

    With many rows, a score is close to the mean of its blocks' scores.
    """
    order = np.argsort(blocks.astype(np.uint8), kind="stable")
    members = np.split(order, np.bincount(blocks).cumsum()[:-1])
    scores = np.array([score_all([metric], predictions.take(some))[:, 0] for some in members])
    power = 2 if metric.is_root else 1
    known = np.isfinite(scores) * np.bincount(blocks, predictions.weights_or_ones)[:, None]
    with np.errstate(invalid="ignore"):
        inside, outside = (
            (w @ (np.nan_to_num(scores) ** power * known) / (w @ known)) ** (1 / power)
            for w in (copies, copies == 0)
        )
    return inside, outside


def _filled(scores: Floats) -> Floats:
    """Where a user's metric gave one candidate no number, it gets the draw's median."""
    known = np.where(np.isfinite(scores), scores, np.nan)
    if not np.isnan(known).any():
        return scores
    return np.where(np.isnan(known), np.nanmedian(known, axis=1, keepdims=True), known)

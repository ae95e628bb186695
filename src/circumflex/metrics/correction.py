"""The score of a choice, without the optimism of having chosen it, and its interval.

This is the bootstrap bias correction of Tsamardinos, Greasidou and Borboudakis (2018): choose
again on each bootstrap sample of the held-out rows, and score that choice on the rows left over.
A bootstrap takes the predictions as fixed. `shared_training` has what that leaves out.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator
from scipy.special import expit, logit, stdtrit

from circumflex.core.arrays import Floats, Ints
from circumflex.metrics.answers import Answers
from circumflex.metrics.metric import Metric, score_all, score_reweighted
from circumflex.metrics.shared_training import (
    degrees_of_freedom,
    interaction,
    mutual_share,
    noise_share,
)

_MOST_DRAWS, _FEWEST_DRAWS = 400, 60
_FEWEST_CANDIDATES = 8
# Draws times candidates times held-out predictions. Ranking and users' functions cost more.
_CELLS, _COSTLY_CELLS = 200_000_000, 10_000_000
_CALLS = 4_000
_CELLS_AT_ONCE = 4_000_000
# From this many rows or groups on, they are drawn in blocks, each of which is scored once.
_MANY_UNITS, _N_BLOCKS = 2_000, 40
_ROWS_PER_BLOCK = 10
#: Few enough that a block outlasts what neighbouring periods share, and enough for a t interval.
_N_STRETCHES = 10
_LEVEL = 0.95


@dataclass(frozen=True)
class Contest:
    """The stacked held-out `answers` of candidates, simplest first, and where each entry is from.

    `scores` are the candidates' own, as tuning had them. Entries of one of the `units` are of one
    row or one group. With `periods`, every resample trained on earlier rows only. `n_columns` is
    the width of the table that the models learned from.
    """

    answers: Answers
    scores: Floats
    units: Ints
    resamples: Ints
    periods: Floats | None
    n_columns: int


def corrected_score(
    contest: Contest, metric: Metric, reported: float, rng: Generator
) -> tuple[float, float, float]:
    """The score of the best candidate on new rows, and the bounds of its 95% interval."""
    blocks = _blocks(contest, rng)
    n_blocks, answers = int(blocks.max()) + 1, contest.answers
    if n_blocks < 2:
        return reported, np.nan, np.nan
    if _is_large(contest):
        copies = _copies(n_blocks, 2 * _MOST_DRAWS, rng)
        inside, outside = _by_blocks(answers, metric, blocks, copies)
    else:
        contest, n_draws = _within_budget(contest, metric)
        copies = _copies(n_blocks, n_draws, rng)
        inside, outside = _by_entries(contest.answers, metric, blocks, copies)
    # A score is undefined for all candidates alike, as where the rows have one class.
    usable = np.isfinite(inside).any(axis=1) & np.isfinite(outside).any(axis=1)
    if usable.sum() < 2:
        return reported, np.nan, np.nan
    # The rows left over are fewer than all, and their score varies by this much more.
    excess = float(np.sqrt(np.mean(n_blocks / (copies[usable] == 0).sum(axis=1) - 1)))
    draws = _Draws(_filled(inside[usable]), _filled(outside[usable]), metric, excess)
    offset = np.nanmedian(contest.scores - draws.outside.mean(axis=0))
    floor = 0.0 if min(draws.outside.min(), reported) >= 0 else -np.inf
    is_bounded = metric.maximize and metric.ideal is None
    ceiling = 1.0 if is_bounded and max(draws.outside.max(), reported) <= 1 else np.inf
    stretch = _stretch(contest, metric, draws, rng) if contest.periods is None else 1.0
    # The noise between the candidates is no more than all that tells them apart.
    score = draws.stretched(float(np.clip(draws.separation, 1, stretch))).score
    draws = draws.stretched(stretch)
    # Pooled rows and resample means differ a little for every candidate, chosen or not.
    centre = score + offset
    if len(contest.scores) == 1 or metric.merit(centre) > metric.merit(reported):
        centre = reported
    reach = float(stdtrit(n_blocks - 1, (1 + _LEVEL) / 2))
    margins = _margins(score, reach * draws.errors(), ceiling - floor == 1)
    centre, lower, upper = (centre + np.array([0, *margins])).clip(floor, ceiling).tolist()
    return centre, lower, upper


@dataclass(frozen=True)
class _Draws:
    """(draws, candidates) scores on the drawn rows, and on those left over."""

    inside: Floats
    outside: Floats
    metric: Metric
    excess: float

    @property
    def winners(self) -> Ints:
        return np.asarray(self.metric.merit(self.inside).argmax(axis=1))

    @property
    def score(self) -> float:
        return float(self.outside[np.arange(len(self.outside)), self.winners].mean())

    @property
    def separation(self) -> float:
        """The spread of the candidates' scores, over the spread that noise alone would give."""
        means = self.outside.mean(axis=0)
        by_noise = (self.outside - means).var(axis=1).mean() / self.excess**2
        return float(np.sqrt(means.var() / by_noise)) if by_noise else 1.0

    def stretched(self, factor: float) -> _Draws:
        """The draws, were all noise that many times as large."""
        inside, outside = (
            scores.mean(axis=0) + factor * (scores - scores.mean(axis=0))
            for scores in (self.inside, self.outside)
        )
        return replace(self, inside=inside, outside=outside)

    def errors(self) -> Floats:
        """A draw from the error of `score`, for each draw of rows.

        The score blends the candidates by how often each wins, so it has the blend's error. The
        winner's own counts too, as far as the candidates differ by more than noise.
        """
        n_draws, n_candidates = self.outside.shape
        means = self.outside.mean(axis=0)
        errors = (self.outside - means) / self.excess
        blend = errors @ np.bincount(self.winners, minlength=n_candidates) / n_draws
        own = errors[np.arange(n_draws), self.winners] - blend
        real_share = 1 - 1 / max(self.separation, 1) ** 2
        return np.asarray(blend + np.sqrt(real_share) * (own - own.mean()))


def _margins(score: float, errors: Floats, is_share: bool) -> Floats:
    """The spread of the `errors` below zero, and above it."""
    sides = np.array([errors.clip(max=0), errors.clip(min=0)])
    margins: Floats = np.array([-1, 1]) * np.sqrt(2 * np.square(sides).mean(axis=1))
    if not is_share or not 0 < score < 1:
        return margins
    # A share that came out too high also shows too little spread. Its log odds do not.
    return np.asarray(expit(logit(score) + margins / (score * (1 - score))) - score)


def _stretch(contest: Contest, metric: Metric, draws: _Draws, rng: Generator) -> float:
    """The true standard error, over the one that a bootstrap of fixed predictions finds."""
    best = int(np.nanargmax(metric.merit(contest.scores)))
    mutual = mutual_share(contest.units, contest.resamples, rng)
    error = draws.outside[:, best].std() / draws.excess
    if not mutual or not error:
        return 1.0
    answers = replace(contest.answers, prediction=contest.answers.prediction[best])
    ratio, unskilled = interaction(answers, metric, contest.units, rng)
    skill = (metric.merit(draws.score) - metric.merit(unskilled)) / (
        error * np.sqrt(max(ratio, 1e-12))
    )
    freedom = degrees_of_freedom(len(np.unique(contest.units)), contest.n_columns)
    return float(np.sqrt(1 + mutual * min(ratio, 1) * noise_share(skill, freedom)))


def _blocks(contest: Contest, rng: Generator) -> Ints:
    """What is drawn whole: stretches of time, units, or random blocks of very many units."""
    if contest.periods is not None:
        periods = np.unique(contest.periods, return_inverse=True)[1]
        n_periods = int(periods.max()) + 1
        return np.asarray(periods * min(_N_STRETCHES, n_periods) // n_periods)
    units = np.unique(contest.units, return_inverse=True)[1]
    return (rng.permutation(units.max() + 1) % _N_BLOCKS)[units] if _is_large(contest) else units


def _is_large(contest: Contest) -> bool:
    """Whether there are so many rows, of every class, that a score is the mean of blocks'."""
    first = np.unique(contest.units, return_index=True)[1]
    outcome, observed = contest.answers.outcome, contest.answers.observed[first]
    return (
        len(first) >= _MANY_UNITS
        and outcome.effective_size(observed) >= _ROWS_PER_BLOCK * _N_BLOCKS
    )


def _within_budget(contest: Contest, metric: Metric) -> tuple[Contest, int]:
    """With many rows, fewer draws suffice, and a candidate far behind never wins one."""
    cheap = metric.built_in and not metric.needs_probabilities
    scorings = (_CELLS if cheap else _COSTLY_CELLS) // len(contest.units)
    scorings = scorings if metric.built_in else min(scorings, _CALLS)
    room = max(scorings // _FEWEST_DRAWS, _FEWEST_CANDIDATES)
    kept = np.sort(np.argsort(-metric.merit(contest.scores))[:room])
    answers = replace(contest.answers, prediction=contest.answers.prediction[kept])
    n_draws = int(np.clip(scorings // len(kept), _FEWEST_DRAWS, _MOST_DRAWS))
    n_draws = min(n_draws, max(_COSTLY_CELLS // len(contest.units), _FEWEST_DRAWS))
    return replace(contest, answers=answers, scores=contest.scores[kept]), n_draws


def _by_entries(
    answers: Answers, metric: Metric, blocks: Ints, copies: Ints
) -> tuple[Floats, Floats]:
    """(draws, candidates) scores on the drawn blocks and on the others."""
    inside, outside = [], []
    step = max(1, _CELLS_AT_ONCE // len(blocks))
    for start in range(0, len(copies), step):
        weights = copies[start : start + step, blocks]
        inside.append(score_reweighted(metric, answers, weights))
        outside.append(score_reweighted(metric, answers, weights == 0))
    return np.concatenate(inside), np.concatenate(outside)


def _by_blocks(
    answers: Answers, metric: Metric, blocks: Ints, copies: Ints
) -> tuple[Floats, Floats]:
    """The same for many rows, where a score is close to the mean of its blocks' scores."""
    order = np.argsort(blocks.astype(np.uint8), kind="stable")
    members = np.split(order, np.bincount(blocks).cumsum()[:-1])
    scores = np.array([score_all([metric], answers.take(some))[:, 0] for some in members])
    power = 2 if metric.is_root else 1
    known = np.isfinite(scores) * np.bincount(blocks, answers.weights_or_ones)[:, None]
    with np.errstate(invalid="ignore"):
        inside, outside = (
            (w @ (np.nan_to_num(scores) ** power * known) / (w @ known)) ** (1 / power)
            for w in (copies, copies == 0)
        )
    return inside, outside


def _copies(n_blocks: int, n_draws: int, rng: Generator) -> Ints:
    """(draws, blocks): how often each block is drawn."""
    drawn = (
        rng.integers(n_blocks, size=(n_draws, n_blocks)) + n_blocks * np.arange(n_draws)[:, None]
    )
    return np.bincount(drawn.ravel(), minlength=drawn.size).reshape(drawn.shape)


def _filled(scores: Floats) -> Floats:
    """Where a user's metric gave one candidate no number, it gets the draw's median."""
    known = np.where(np.isfinite(scores), scores, np.nan)
    if not np.isnan(known).any():
        return scores
    return np.where(np.isnan(known), np.nanmedian(known, axis=1, keepdims=True), known)

"""An interval for any score of a fixed model on new rows."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from circumflex.core.arrays import Floats, Ints
from circumflex.metrics.answers import Answers
from circumflex.metrics.auc import estimate_auc
from circumflex.metrics.calibration import calibration_line
from circumflex.metrics.metric import Metric, score_one, score_reweighted
from circumflex.metrics.proportions import effective_rows, exact_interval
from circumflex.metrics.scored import Scored

_MOST_DRAWS, _FEWEST_DRAWS = 1000, 200
_CELLS = 2_000_000
#: Past this many rows, a sample of them gives the spread, which is then scaled down.
_MOST_ROWS = 20_000


def score_intervals(
    metrics: Sequence[Metric], answers: Answers, scores: dict[str, float], level: float
) -> dict[str, tuple[float, float]]:
    """Each metric's own interval where it has one, and otherwise a bootstrap's percentiles.

    The bootstrap draws groups whole.
    """
    intervals = _in_closed_form(answers, scores, level)
    if others := [metric for metric in metrics if metric.name not in intervals]:
        intervals |= _by_bootstrap(others, answers, scores, level)
    return {metric.name: intervals[metric.name] for metric in metrics}


def difference_interval(
    metric: Metric, answers: Answers, rival: Answers, level: float
) -> tuple[float, float]:
    """Of one model's score less a rival's on the same rows, which are drawn alike for both."""
    scores = _scores([metric], answers, rival)
    return _by_bootstrap([metric], answers, scores, level, rival)[metric.name]


def _scores(metrics: Sequence[Metric], answers: Answers, rival: Answers | None) -> dict[str, float]:
    theirs = {} if rival is None else score_one(metrics, rival)
    return {name: own - theirs.get(name, 0) for name, own in score_one(metrics, answers).items()}


def _in_closed_form(
    answers: Answers, scores: dict[str, float], level: float
) -> dict[str, tuple[float, float]]:
    outcome, found = answers.outcome, {}
    if outcome.n_classes == 2 and answers.prediction.probabilities is not None:
        rows = Scored.from_answers(answers, outcome.positive)
        found["CalibrationSlope"] = calibration_line(rows)[1].interval(level)
        if rows.has_both_classes:
            found["ROC"] = estimate_auc(rows).interval(level, 0, 1)
    if not outcome.classes or answers.groups is not None:
        return found
    among = {"Accuracy": np.ones(len(answers), dtype=bool)}
    if outcome.n_classes == 2:
        events, flagged = (
            a == outcome.positive for a in (answers.observed, answers.prediction.values)
        )
        among |= {"Sens": events, "Recall": events, "Spec": ~events, "Precision": flagged}
    for name, counted in among.items():
        if (weights := answers.weights_or_ones[counted]).any():
            n_rows = effective_rows(weights)
            low, high = exact_interval(min(scores[name], 1) * n_rows, n_rows, level)
            found[name] = float(low), float(high)
    return found


def _by_bootstrap(
    metrics: Sequence[Metric],
    answers: Answers,
    scores: dict[str, float],
    level: float,
    rival: Answers | None = None,
) -> dict[str, tuple[float, float]]:
    rng = np.random.default_rng(0)
    units = np.arange(len(answers)) if answers.groups is None else _codes(answers.groups)
    n_units = n_kept = int(units.max()) + 1
    centres = scores
    if len(answers) > _MOST_ROWS and n_units > _MOST_DRAWS:
        n_kept = max(_MOST_DRAWS, n_units * _MOST_ROWS // len(answers))
        kept = np.flatnonzero(rng.permutation(n_units)[units] < n_kept)
        answers, units = answers.take(kept), _codes(units[kept])
        rival = None if rival is None else rival.take(kept)
        centres = _scores(metrics, answers, rival)
    n_draws = int(np.clip(_CELLS // len(answers), _FEWEST_DRAWS, _MOST_DRAWS))
    step, parts = max(1, _CELLS // len(answers)), []
    for start in range(0, n_draws, step):
        copies = rng.multinomial(n_kept, np.full(n_kept, 1 / n_kept), min(step, n_draws - start))
        own, *theirs = (
            np.array([score_reweighted(m, each.stacked(), copies[:, units])[:, 0] for m in metrics])
            for each in (answers, rival)
            if each is not None
        )
        parts.append(own - sum(theirs))
    shrink, intervals = math.sqrt(n_kept / n_units), {}
    for metric, draws in zip(metrics, np.hstack(parts), strict=True):
        low, high = _percentiles(draws[np.isfinite(draws)], level, n_kept) - centres[metric.name]
        intervals[metric.name] = (
            scores[metric.name] + shrink * low,
            scores[metric.name] + shrink * high,
        )
    return intervals


def _percentiles(draws: Floats, level: float, n_units: int) -> Floats:
    """Widened for few units, as a t interval is (Hesterberg 2015)."""
    from scipy.special import ndtr, stdtrit

    if n_units < 2 or not len(draws):
        return np.full(2, np.nan)
    tail = ndtr(math.sqrt(n_units / (n_units - 1)) * stdtrit(n_units - 1, (1 - level) / 2))
    return np.asarray(np.quantile(draws, [tail, 1 - tail]))


def _codes(values: Ints) -> Ints:
    return np.unique(values, return_inverse=True)[1]

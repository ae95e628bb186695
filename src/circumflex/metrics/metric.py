"""Metrics, built-in and users' own, and the scoring of candidates with them."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from circumflex.core.arrays import Array, Floats, Ints, blocks
from circumflex.core.errors import CircumflexError, keyword, listing, unknown
from circumflex.core.outcome import Outcome
from circumflex.core.state import require, storable
from circumflex.metrics.built_in import BUILT_IN, Tally, built_in_name
from circumflex.metrics.predicted_rows import PredictedRows

# Candidates and weightings are scored in blocks of about this many cells, to bound memory.
_BLOCK_CELLS = 2**21


@storable("metric")
class Metric:
    """A score of your own, for `train(metric=...)`.

    `function(held_out)` returns a number, or NaN where the rows leave it undefined.
    `held_out` has the arrays `observed` and `predicted`, a table of `probabilities` with a
    column per class (ask for it with `needs_probabilities`), `weights` or None, and the
    `positive` class. `maximize` says whether larger is better.

    >>> import circumflex as cx
    >>> def worst_miss(held_out):
    ...     return abs(held_out.observed - held_out.predicted).max()
    >>> cx.Metric("WorstMiss", worst_miss, maximize=False)
    Metric('WorstMiss', maximize=False)
    """

    built_in: bool

    def __init__(
        self,
        name: str,
        function: Callable[[HeldOut], float],
        *,
        maximize: bool,
        needs_probabilities: bool = False,
    ) -> None:
        if not isinstance(name, str) or not name.strip() or not callable(function):
            raise CircumflexError(
                "A Metric takes a name, then a function of the held-out predictions: "
                "Metric('WorstMiss', function, maximize=False)."
            )
        if not isinstance(maximize, bool | np.bool_):
            raise CircumflexError(f"maximize must be True or False, not {maximize!r}.")
        self.name = name
        self.function = function
        self.maximize = bool(maximize)
        self.needs_probabilities = bool(needs_probabilities)
        self.built_in = False

    @cached_property
    def function(self) -> Callable[[HeldOut], float] | None:
        """The user's function. As a cached property, it stays out of a model file."""
        return None

    @property
    def can_score(self) -> bool:
        """False for a user's metric that was saved, and so has lost its function."""
        return self.built_in or self.function is not None

    @property
    def ideal(self) -> float | None:
        """The best score, where that is neither the largest nor the smallest."""
        return BUILT_IN[self.name].ideal if self.built_in else None

    @property
    def is_root(self) -> bool:
        """Whether it is the square root of a mean, as RMSE is."""
        return self.built_in and BUILT_IN[self.name].is_root

    @property
    def is_pooled(self) -> bool:
        """Whether its mean over resamples is its score on all of their held-out rows."""
        return self.built_in and BUILT_IN[self.name].pooled is not None

    def oriented(self, scores: Any) -> Any:
        """The scores, turned so that larger is better."""
        if self.ideal is not None:
            return -np.abs(scores - self.ideal)
        return scores if self.maximize else -scores

    def without_function(self) -> Metric:
        """A copy that any pickler takes."""
        bare = copy.copy(self)
        bare.function = None
        return bare

    def check_state(self) -> None:
        require(self.function is None and isinstance(self.name, str), "a metric")
        require(not self.built_in or self.name in BUILT_IN, "a metric's name")

    def __repr__(self) -> str:
        return f"Metric({self.name!r}, maximize={self.maximize})"


class HeldOut:
    """One candidate's predictions for held-out rows, with real labels.

    Each member is a copy made on first use, so a function may change it freely.
    """

    def __init__(self, predictions: PredictedRows, candidate: int, entries: Array) -> None:
        self._predictions = predictions
        self._prediction = predictions.prediction[candidate]
        self._entries = entries

    @cached_property
    def observed(self) -> Array:
        """The true outcome of each row."""
        return self._labelled(self._predictions.observed)

    @cached_property
    def predicted(self) -> Array:
        """The predicted class or number of each row."""
        return self._labelled(self._prediction.values)

    @cached_property
    def probabilities(self) -> pd.DataFrame | None:
        """A table with a column per class, or None."""
        shares = self._prediction.probabilities
        if shares is None:
            return None
        return pd.DataFrame(shares[self._entries], columns=list(self._predictions.outcome.classes))

    @cached_property
    def survival(self) -> pd.DataFrame | None:
        """The chance of no event, with a column per time, or None."""
        curves = self._prediction.arrays.get("survival")
        places = self._predictions.outcome.places
        return None if curves is None else pd.DataFrame(curves[self._entries], columns=places)

    @cached_property
    def weights(self) -> Floats | None:
        """The weight of each row, or None."""
        weights = self._predictions.weights
        return None if weights is None else weights[self._entries]

    @property
    def classes(self) -> tuple[Any, ...]:
        """The outcome's labels, if it has any."""
        return self._predictions.outcome.classes

    @property
    def positive(self) -> Any:
        """The event class of two. None for other outcomes."""
        return self._predictions.outcome.positive_label

    def _labelled(self, values: Array) -> Array:
        outcome, chosen = self._predictions.outcome, values[self._entries]
        return outcome.labels(chosen) if outcome.classes else chosen


def named_metric(spelling: str) -> Metric:
    """The built-in metric that `spelling` names."""
    name = built_in_name(spelling)
    if name is None:
        raise unknown("metric", spelling, BUILT_IN)
    metric = object.__new__(Metric)
    metric.name, metric.built_in = name, True
    metric.maximize = BUILT_IN[name].maximize
    metric.needs_probabilities = BUILT_IN[name].needs_probabilities
    return metric


def resolve_metrics(
    metric: Any, outcome: Outcome, probabilities: bool = True
) -> tuple[Metric, ...]:
    """The metrics that `train(metric=...)` asks for. The first chooses the model.

    One name or `Metric` alone brings its companions, less those that need `probabilities`
    when the method gives none.
    """
    if metric is None:
        metric = outcome.metrics
    if isinstance(metric, list | tuple):
        return _distinct([_resolve(each, outcome) for each in metric])
    first = _resolve(metric, outcome)
    usual = not first.built_in or BUILT_IN[first.name].has_own_for(outcome)
    names = outcome.metrics if usual else BUILT_IN[first.name].companions.split()
    companions = [_resolve(each, outcome) for each in names if each not in (first, first.name)]
    return (first, *(each for each in companions if probabilities or not each.needs_probabilities))


def score_all(metrics: Sequence[Metric], predictions: PredictedRows) -> Floats:
    """The scores of stacked predictions: (candidates, metrics)."""
    _require_scorable(metrics, predictions)
    scores = np.full((len(predictions.prediction.values), len(metrics)), np.nan)
    if not len(predictions):
        return scores
    weights = predictions.weights_or_ones[np.newaxis]
    with np.errstate(all="ignore"):
        for block, tally in _tallies(predictions, weights):
            for column, metric in enumerate(metrics):
                if metric.built_in:
                    scores[block, column] = BUILT_IN[metric.name].score(tally)[0]
    for column, metric in enumerate(metrics):
        if not metric.built_in:
            scores[:, column] = _call_for_each(metric, predictions, np.arange(len(predictions)))
    return scores


def score_one(metrics: Sequence[Metric], predictions: PredictedRows) -> dict[str, float]:
    """The scores of one model's predictions, by name."""
    scores = score_all(metrics, predictions.stacked())[0].tolist()
    return {metric.name: score for metric, score in zip(metrics, scores, strict=True)}


def score_pooled(metric: Metric, predictions: PredictedRows, parts: Ints, shares: Floats) -> Floats:
    """One model's score in each part of the entries, for a metric that `is_pooled`."""
    _require_scorable([metric], predictions)
    pooled = BUILT_IN[metric.name].pooled
    assert pooled is not None
    return pooled(predictions, parts, shares)


def score_reweighted(
    metric: Metric, predictions: PredictedRows, copies: Array, units: Ints | slice = slice(None)
) -> Floats:
    """The scores of stacked predictions under many weightings: (weightings, candidates).

    Each row of `copies` counts those of every entry, and multiplies `predictions.weights`. With
    `units`, which gives each entry's row or group, it counts the copies of those.
    """
    _require_scorable([metric], predictions)
    scores = np.full((len(copies), len(predictions.prediction.values)), np.nan)
    if not metric.built_in:
        for row, counts in zip(scores, copies, strict=True):
            entries = np.repeat(np.arange(len(predictions)), counts[units].astype(np.intp))
            if len(entries):
                row[:] = _call_for_each(metric, predictions, entries)
        return scores
    with np.errstate(all="ignore"):
        for some in blocks(len(copies), len(predictions), _BLOCK_CELLS):
            weights = copies[some][:, units] * predictions.weights_or_ones
            for block, tally in _tallies(predictions, weights):
                scores[some, block] = BUILT_IN[metric.name].score(tally)
    return scores


def _resolve(metric: Any, outcome: Outcome) -> Metric:
    if not isinstance(metric, Metric) and not built_in_name(str(metric)):
        from circumflex.metrics.scorers import ScorerFunction, find_scorer

        if found := find_scorer(metric):
            function = ScorerFunction(found[1])
            needs = function.needs_probabilities
            metric = Metric(found[0], function, maximize=True, needs_probabilities=needs)
    if isinstance(metric, str):
        metric = named_metric(metric)
    if not isinstance(metric, Metric):
        raise CircumflexError(
            f"metric must be a name, a Metric, a scorer or a list of them, not a "
            f"{type(metric).__name__}. Wrap a function as Metric(name, function, maximize=...)."
        )
    suits = bool(outcome.outputs) or not metric.needs_probabilities
    if not (BUILT_IN[metric.name].suits(outcome) if metric.built_in else suits):
        fitting = [name for name, each in BUILT_IN.items() if each.suits(outcome)]
        raise CircumflexError(
            f"The metric '{metric.name}' is not for {outcome.task}, which is the task for "
            f"'{outcome.name}'. Choose from {listing(fitting, 30)}, or change {keyword('task')}."
        )
    return metric


def _distinct(metrics: list[Metric]) -> tuple[Metric, ...]:
    names = [metric.name for metric in metrics]
    if not names:
        raise CircumflexError("The list of metrics is empty. Name at least one, or leave it out.")
    repeated = sorted({name for name in names if names.count(name) > 1})
    if repeated:
        raise CircumflexError(f"The metrics repeat {listing(repeated)}. Give each name once.")
    return tuple(metrics)


def _require_scorable(metrics: Sequence[Metric], predictions: PredictedRows) -> None:
    for metric in metrics:
        if not metric.can_score:
            raise CircumflexError(
                f"The function of the metric '{metric.name}' is not saved with a model. "
                "Train again to score with it."
            )
        if metric.needs_probabilities and not predictions.prediction.has_outputs:
            raise CircumflexError(
                f"The metric '{metric.name}' needs class probabilities, and this model gives "
                "none. Choose another metric, such as 'Accuracy', or another method."
            )


def _tallies(predictions: PredictedRows, weights: Floats) -> Iterator[tuple[slice, Tally]]:
    cells_each = len(predictions) + len(weights) * predictions.outcome.n_classes
    for block in blocks(len(predictions.prediction.values), cells_each, _BLOCK_CELLS):
        own, series = predictions.prediction[block], predictions.series
        yield block, Tally(predictions.outcome, predictions.observed, own, weights, series)


def _call_for_each(metric: Metric, predictions: PredictedRows, entries: Array) -> list[float]:
    candidates = range(len(predictions.prediction.values))
    return [_call(metric, HeldOut(predictions, candidate, entries)) for candidate in candidates]


def _call(metric: Metric, held_out: HeldOut) -> float:
    assert metric.function is not None
    try:
        score = metric.function(held_out)
    except Exception as error:
        raise CircumflexError(
            f"The metric '{metric.name}' failed with {type(error).__name__}: {error}. Its function "
            "takes one argument, which has observed, predicted, probabilities, weights and "
            "positive. The probabilities may be None unless needs_probabilities=True."
        ) from error
    if np.ndim(score) or np.asarray(score).dtype.kind not in "biuf":
        raise CircumflexError(
            f"The metric '{metric.name}' must return one number, not a {type(score).__name__}."
        )
    return float(score)

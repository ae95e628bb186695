"""How a model misses its training rows, and how that changes along a tuned parameter."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from circumflex.analysis.effects import Surface, numeric_names
from circumflex.core.arrays import Floats
from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError, match_name
from circumflex.core.method import sort_key
from circumflex.engine.runner import try_candidates
from circumflex.metrics.metric import score_one
from circumflex.pipeline.adjustment import adjust
from circumflex.resampling.splits import Split
from circumflex.results.record import Record
from circumflex.results.trained import TrainedModel, record_of


def residual_table(record: Record) -> pd.DataFrame:
    """`fitted` and `residual` for each training row, and `leverage` where the model has any.

    For two classes they are the probability of the positive one, and its indicator less that.
    """
    record.shipped.refuse_forecast("A diagnostic plot")
    data = record.kept_history("A diagnostic plot").data
    outcome = data.outcome
    outcome.require(
        ("regression", "two classes"),
        "Residuals are for a number or two classes",
        "Plot the confusion matrix, with fit.evaluate(data).plot().",
    )
    predicted = record.predictor.predict(data)
    numbers, targets = outcome.as_numbers(predicted.prediction), outcome.targets(data.y)
    at = min(outcome.positive, targets.shape[1] - 1)
    fitted = np.where(predicted.failed, np.nan, numbers[:, at])
    table = pd.DataFrame({"fitted": fitted, "residual": targets[:, at] - fitted}, record.index)
    design = replace(record.predictor.transform(data), weights=data.weights)
    if (leverage := record.predictor.model.leverage(design)) is not None:
        table["leverage"] = leverage
    return table


_MOST_STOPS = 80
_TICKS = {1: 240, 2: 90}


@dataclass(frozen=True, eq=False)
class Exploration:
    """Each array has an entry per value of the `parameter`. The others are as they were chosen.

    `shapes` holds the predictions over the `surface`, where the model has one or two predictors.
    """

    parameter: str
    values: list[Any]
    chosen: int
    error_name: str
    training: Floats
    held_out: Floats
    surface: Surface | None
    shapes: Floats


def explore(fit: TrainedModel, parameter: str | None) -> Exploration:
    record = record_of(fit)
    record.shipped.refuse_forecast("The explorer")
    experiment, board = record.resampled_history("The explorer").experiment, record.board
    data, metric = experiment.data, board.metrics[0]
    parameter, stops = _stops(fit, parameter)
    surface = None
    if 0 < data.n_columns == len(numeric_names(data)) <= 2:
        surface = Surface.over(data, data.names, _TICKS[data.n_columns])
    extended = data if surface is None else _with_rows(data, surface.rows)
    everywhere = Split(np.arange(len(data)), np.arange(len(extended)))
    experiment = replace(experiment, data=extended).on_splits([everywhere])
    candidates = [board.candidates[at] for at in stops]
    (history,) = try_candidates([experiment], [candidates], record.facts.threads)
    training, shapes = np.full(len(stops), np.nan), np.full((len(stops), len(extended)), np.nan)
    for at in history.complete.tolist():
        predictions = history.predictions(at)
        prediction = adjust(record.predictor.adjustments, predictions.prediction, data.outcome)
        predictions, shapes[at] = replace(predictions, prediction=prediction), prediction.values
        training[at] = score_one([metric], predictions.take(slice(len(data))))[metric.name]
    shapes = shapes[:, len(data) :]
    held_out, name = board.means[stops, 0], metric.name
    if metric.maximize and metric.built_in:
        training, held_out, name = 1 - training, 1 - held_out, f"1 - {name}"
    values = [candidate[parameter] for candidate in candidates]
    chosen = stops.index(board.chosen)
    return Exploration(parameter, values, chosen, name, training, held_out, surface, shapes)


def _stops(fit: TrainedModel, parameter: str | None) -> tuple[str, list[int]]:
    """The candidates that differ from the chosen one in that parameter alone, in its order."""
    record = record_of(fit)
    candidates, best = record.board.candidates, fit.best_tune
    lines = {
        name: [
            at
            for at, candidate in enumerate(candidates)
            if all(repr(candidate[other]) == repr(best[other]) for other in best if other != name)
        ]
        for name in best
    }
    lines = {name: line for name, line in lines.items() if len(line) > 1}
    if not lines:
        raise CircumflexError(
            "The explorer slides along a tuned parameter, and no grid of this model has several "
            "values of one. Train with a tune_grid such as {'k': range(1, 50)}."
        )
    name = max(lines, key=lambda each: len(lines[each]))
    name = name if parameter is None else match_name("tuned parameter", parameter, lines)
    line = sorted(lines[name], key=lambda at: sort_key(candidates[at][name]))
    # Closer together at the start, where most parameters change a model fastest.
    kept = set(((len(line) - 1) * np.linspace(0, 1, _MOST_STOPS) ** 2).round().tolist())
    few = len(line) <= _MOST_STOPS
    return name, [at for i, at in enumerate(line) if few or i in kept or at == record.board.chosen]


def _with_rows(data: Dataset, more: Dataset) -> Dataset:
    """The training rows and then `more`, whose outcomes are never read."""
    longer = data.take(np.append(np.arange(len(data)), np.zeros(len(more), dtype=int)))
    return replace(longer.with_x(np.vstack([data.x, more.x])), rows=None)

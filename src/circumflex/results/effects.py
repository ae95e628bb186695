"""What a model leans on: the importance of its columns, and their effects."""

from __future__ import annotations

import contextlib
import itertools
import warnings
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from circumflex.analysis import effects
from circumflex.analysis.effects import Response, sampled
from circumflex.analysis.reruns import permutation_importance
from circumflex.core.dataset import Dataset
from circumflex.core.display import render
from circumflex.core.errors import (
    CircumflexError,
    CircumflexWarning,
    count,
    either,
    keyword,
    match_name,
    unknown,
)
from circumflex.core.model import Prediction
from circumflex.intake.new_rows import predict_new_rows, read_new_rows
from circumflex.metrics.importance import own_importance, permutation_losses
from circumflex.metrics.inference import read_level
from circumflex.outcomes.survival import TIMES_TO_EVENT
from circumflex.pipeline.intervals import OriginalScale
from circumflex.results.record import Record
from circumflex.results.trained import TrainedModel, record_of
from circumflex.results.uncertainty import Confidence
from circumflex.results.validating import overlap_cautions
from circumflex.tables.encoding import decode_column


@dataclass(frozen=True, eq=False, repr=False)
class Importance:
    """`importance` has an entry per source column, largest first. `measure` says what it is."""

    importance: pd.Series
    measure: str
    method: str

    def plot(self, top: int = 20, *, ax: Any = None) -> Any:
        """A dot for each of the `top` predictors."""
        return render("importance_plot", self, top, ax)

    def __repr__(self) -> str:
        return str(render("importance_text", self))


def var_imp(fit: TrainedModel, new: Any = None, y: Any = None, *, scale: bool = True) -> Importance:
    """The importance of each of the user's columns, summed over its indicators and terms.

    It is the model's own measure where it has one. Otherwise, and after steps that mix columns,
    it is how much worse held-out rows are predicted when the column is shuffled. With `scale`,
    the greatest is 100, and a column of no use is 0.

    Given `new` rows, with the outcome among them or as `y`, it is always the loss from shuffling,
    on those. That needs no training rows, so it serves any saved model.

    >>> import circumflex as cx
    >>> fit = cx.train("medv ~ .", cx.load_dataset("boston"), method="lm")
    >>> cx.var_imp(fit).importance.head(2).round().to_dict()
    {'lstat': 100.0, 'rm': 88.0}
    """
    record = record_of(fit, "var_imp")
    record.shipped.refuse_forecast("Importance")
    values, measure = _measured(record) if new is None else _on_new_rows(record, new, y)
    names = list(dict.fromkeys(column.name for column in record.schema.columns))
    sizes = pd.Series(values, dtype=float).reindex(names, fill_value=0.0).rename("importance")
    if scale and len(sizes):
        sizes = 100 * (sizes.clip(lower=0) / (max(sizes.max(), 0) or 1))
    return Importance(sizes.sort_values(ascending=False, kind="stable"), measure, fit.method)


def _measured(record: Record) -> tuple[Any, str]:
    own = own_importance(record.predictor.model, record.predictor.design)
    if own is not None:
        return own, "the model's own measure"
    if record.history is None:
        raise CircumflexError(
            "This model has no measure of importance of its own, and was saved without its "
            f"training rows. Give rows that have the outcome, {either('in new=', 'as DATA')}."
        )
    experiment = record.chosen_experiment("Permutation importance")
    losses, metric = permutation_importance(experiment, record.predictor.adjustments)
    return losses, f"held-out permutation ({metric})"


#: A larger table is sampled, and a smaller one shuffled several times, to about so many rows.
_ROWS_SHUFFLED, _MOST_SHUFFLES = 10_000, 10


def _on_new_rows(record: Record, new: Any, y: Any) -> tuple[pd.Series, str]:
    rows, notes = read_new_rows(new, record.schema, y)
    if len(rows) < 2:
        raise CircumflexError("One row cannot be shuffled. Give more rows that have the outcome.")
    cautions = overlap_cautions(record, rows)
    rows = sampled(rows, _ROWS_SHUFFLED)
    _, troubles = predict_new_rows(record.predictor, record.schema, rows)
    if said := [*cautions, *notes, *troubles]:
        warnings.warn(" ".join(said), CircumflexWarning, stacklevel=3)

    def predict(data: Dataset) -> Prediction:
        return predict_new_rows(record.predictor, record.schema, data)[0].prediction

    names, rng, losses = list(dict.fromkeys(rows.names)), np.random.default_rng(0), []
    for _ in range(min(_ROWS_SHUFFLED // len(rows), _MOST_SHUFFLES)):
        loss, metric = permutation_losses(predict, rows, names, rng)
        losses.append(loss)
    measure = f"permutation in {count(len(rows), 'new row')} ({metric})"
    return pd.Series(np.mean(losses, axis=0), names), measure


_KINDS = {"partial": effects.partial_dependence, "ale": effects.accumulated_local_effects}
#: By the number of columns.
_POINTS, _MOST_ROWS = {1: 30, 2: 12}, {1: 5000, 2: 1000}


@dataclass(frozen=True, eq=False, repr=False)
class Effect:
    """How a prediction moves with one or two columns.

    Attributes:
        curve: `value`, in the column's own units, and the `prediction` there. A second column is
            `value2`. With three or more classes, each `class` has rows of its own.
        columns: The names of the columns that vary.
        measure: What the prediction is of, such as "price" or "the probability of 'yes'".
        observed: The columns in the rows that were averaged over.
        level: The confidence of the curve's `lower` and `upper`, where it has them.
    """

    curve: pd.DataFrame
    columns: tuple[str, ...]
    kind: str
    measure: str
    observed: pd.DataFrame
    level: float | None = None

    def plot(self, *, ax: Any = None) -> Any:
        """A line for a number, a dot for each level, and for two numbers a map."""
        return render("effect_plot", self, ax)

    @property
    def way(self) -> str:
        """The method's name in full."""
        return "partial dependence" if self.kind == "partial" else "accumulated local effects"

    def __repr__(self) -> str:
        return str(render("effect_text", self))


def effect(
    fit: TrainedModel,
    column: Any,
    new: Any = None,
    *,
    kind: str = "partial",
    original_scale: OriginalScale = False,
    time: float | None = None,
    level: float = 0.95,
) -> Effect:
    """How the prediction moves with one or two of your columns, through every step.

    Classes show probabilities. It describes the model, and not what would happen if you
    intervened.

    Args:
        fit: A trained model.
        column: A column's name, or a list of two.
        new: The rows to average over, at most 5,000 of them; by default the training rows.
        kind: `"partial"` sets every row to each value. `"ale"` moves each row only a little,
            which is sounder where predictors are correlated.
        original_scale: For an outcome such as `log(price)`, average the rows' median prices, or
            with `"mean"` their mean prices.
        time: For a time to an event, show the risk by then, in place of the mean time.
        level: The confidence of the band, which a regression with standard errors has.

    >>> import circumflex as cx
    >>> fit = cx.train("mpg ~ wt + cyl", cx.load_dataset("mtcars"), method="lm")
    >>> cx.effect(fit, "cyl").curve.round(1).to_numpy().tolist()
    [[4.0, 23.4, 21.3, 25.5], [6.0, 20.4, 19.4, 21.3], [8.0, 17.4, 15.6, 19.2]]
    """
    names = [column] if isinstance(column, str) else list(column)
    if len(names) not in _POINTS or len(set(names)) < len(names):
        raise CircumflexError("An effect is of one column, or of a list of two different ones.")
    kind = match_name("kind of effect", kind, _KINDS)
    record, most = record_of(fit, "effect"), _MOST_ROWS[len(names)]
    rows = record.rows_or_training(new, "An effect")
    rows = sampled(rows, most)
    response, confidence = record.response(rows, original_scale, time), None
    level = read_level(level)
    if time is not None or not rows.outcome.is_among(TIMES_TO_EVENT):
        with contextlib.suppress(CircumflexError):
            confidence = Confidence.of(record, level)
    return effect_in_rows(record, names, rows, kind, original_scale, response, confidence)


def effect_in_rows(
    record: Record,
    names: list[str],
    rows: Dataset,
    kind: str,
    scale: OriginalScale,
    response: Response,
    confidence: Confidence | None = None,
) -> Effect:
    """The `rows` give the points to try, and those of the `response` are averaged over."""
    for name in names:
        if name not in rows.names:
            raise unknown("predictor", name, rows.names, "among those that the model uses")
    positions = [rows.names.index(name) for name in names]
    columns = [rows.columns[at] for at in positions]
    if kind == "ale" and (loose := [c for c in columns if len(c.levels) > 2 and not c.ordered]):
        raise CircumflexError(
            f"Local effects need an order, and the levels of '{loose[0].name}' have none. Use "
            f"{keyword('kind', 'partial')}, or make it an ordered category."
        )
    grids = [
        effects.grid_of(rows.x[:, at], rows.columns[at], _POINTS[len(names)], kind == "ale")
        for at in positions
    ]
    labels = response.labels
    average = partial(_KINDS[kind], positions=positions, grids=grids)
    predictions = average(response)
    points = np.repeat(list(itertools.product(*grids)), len(labels), axis=0)
    decoded = map(decode_column, points.T, columns)
    curve = pd.DataFrame(dict(zip(("value", "value2"), decoded, strict=False)))
    if len(labels) > 1:
        curve["class"] = labels * (len(curve) // len(labels))
    curve["prediction"] = predictions.ravel()
    if confidence is not None:
        lower, upper = confidence.band(response, average, predictions)
        curve["lower"], curve["upper"] = lower.ravel(), upper.ravel()
    measure, level = record.shipped.measure(labels, scale), confidence.level if confidence else None
    observed = dict(zip(names, map(decode_column, rows.x[:, positions].T, columns), strict=True))
    return Effect(curve, tuple(names), kind, measure, pd.DataFrame(observed), level)

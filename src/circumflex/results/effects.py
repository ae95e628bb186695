"""`effect`: the prediction as one or two of the user's columns vary."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from circumflex.analysis import effects
from circumflex.analysis.response import Response, sampled
from circumflex.core.dataset import Dataset
from circumflex.core.display import render
from circumflex.core.errors import CircumflexError, keyword, match_name, unknown
from circumflex.pipeline.intervals import OriginalScale
from circumflex.results.trained import TrainedModel, require_trained
from circumflex.tables.encoding import decode_column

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
    """

    curve: pd.DataFrame
    columns: tuple[str, ...]
    kind: str
    measure: str
    observed: pd.DataFrame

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

    >>> import circumflex as cx
    >>> fit = cx.train("mpg ~ wt + cyl", cx.load_dataset("mtcars"), method="lm")
    >>> cx.effect(fit, "cyl").curve.round(1).to_numpy().tolist()
    [[4.0, 23.4], [6.0, 20.4], [8.0, 17.4]]
    """
    names = [column] if isinstance(column, str) else list(column)
    if len(names) not in _POINTS or len(set(names)) < len(names):
        raise CircumflexError("An effect is of one column, or of a list of two different ones.")
    kind = match_name("kind of effect", kind, _KINDS)
    rows = require_trained(fit, "effect").rows_or_training(new, "An effect", "new")
    most = _MOST_ROWS[len(names)]
    return effect_in_rows(fit, names, sampled(rows, most), kind, original_scale, most)


def effect_in_rows(
    fit: TrainedModel,
    names: list[str],
    rows: Dataset,
    kind: str,
    original_scale: OriginalScale,
    most: int,
) -> Effect:
    """All `rows` give the points to try, and at `most` so many of them are averaged over."""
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
    response = Response(fit.predictor, sampled(rows, most), fit.rescaling(original_scale))
    labels = response.labels
    predictions = _KINDS[kind](response, positions, grids)
    points = np.repeat(list(itertools.product(*grids)), len(labels), axis=0)
    decoded = map(decode_column, points.T, columns)
    curve = pd.DataFrame(dict(zip(("value", "value2"), decoded, strict=False)))
    if len(labels) > 1:
        curve["class"] = labels * (len(curve) // len(labels))
    observed = {
        c.name: decode_column(rows.x[:, at], c) for at, c in zip(positions, columns, strict=True)
    }
    curve["prediction"] = predictions.ravel()
    return Effect(
        curve, tuple(names), kind, fit.measure(labels, original_scale), pd.DataFrame(observed)
    )

"""What drives a model's predictions, found from a sample of rows and without any refit."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from circumflex.analysis.effects import movement_by_column
from circumflex.analysis.response import Response, sampled
from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError
from circumflex.results.effects import Effect, effect_in_rows
from circumflex.results.importance import Importance
from circumflex.results.trained import TrainedModel

_MOST_DRIVERS, _MOST_COLUMNS = 4, 1000
#: Rows for the ranges of the columns, for the means of effects, and for the ranking of them all.
_MOST_ROWS, _MOST_AVERAGED, _MOST_PROBES = 5000, 200, 20_000
#: Beside the strongest, a column that moves the prediction less than this is not worth a sentence.
_LEAST_SHARE = 0.05


@dataclass(frozen=True)
class Drivers:
    """`effects` are those of the top of the `ranking`, with None for a column of free text.

    The rows are `made_up` from the columns' summaries where the model has kept none.
    """

    ranking: Importance
    effects: dict[str, Effect | None]
    made_up: bool
    n_averaged: int


def find_drivers(fit: TrainedModel, new: Any = None) -> Drivers:
    if len(fit.schema.needed) > _MOST_COLUMNS:
        raise CircumflexError(
            f"With over {_MOST_COLUMNS:,} predictors, there are too many to try one at a time. "
            "var_imp() ranks them."
        )
    made_up = new is None and fit.history is None
    rows = _made_up_rows(fit) if made_up else fit.rows_or_training(new, "A report", "new")
    rows, original_scale = sampled(rows, _MOST_ROWS), _can_undo(fit)
    few = sampled(rows, min(_MOST_AVERAGED * 2, _MOST_PROBES // max(len(fit.predictors), 1)))
    response = Response(fit.predictor, few, fit.rescaling(original_scale))
    moved = movement_by_column(response, [few.names.index(name) for name in fit.predictors])
    sizes = pd.Series(moved, fit.predictors, dtype=float, name="importance")
    sizes = sizes.sort_values(ascending=False, kind="stable")
    effects: dict[str, Effect | None] = {}
    for name in sizes[sizes > _LEAST_SHARE * sizes.max()].index[:_MOST_DRIVERS]:
        effects[name] = None
        with contextlib.suppress(CircumflexError):
            effects[name] = effect_in_rows(
                fit, [name], rows, "partial", original_scale, _MOST_AVERAGED
            )
    ranking = Importance(sizes, "change in prediction", fit.method)
    return Drivers(ranking, effects, made_up, min(len(rows), _MOST_AVERAGED))


def _can_undo(fit: TrainedModel) -> bool:
    with contextlib.suppress(CircumflexError):
        return fit.on_other_scale and fit.schema.term.invert(np.ones(1)) is not None
    return False


def _made_up_rows(fit: TrainedModel) -> Dataset:
    rows = fit.made_up_rows(_MOST_ROWS)
    if rows is None or any(column.kind == "text" for column in rows.columns):
        raise CircumflexError(
            "That takes rows, and this model was saved without them. Give some in new=."
        )
    return rows

"""`stack`: a blend of fits, learned from their held-out predictions."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from circumflex.analysis.new_values import NewValueScore
from circumflex.core.arrays import Floats, Ints
from circumflex.core.dataset import Column, Dataset
from circumflex.core.errors import CircumflexError
from circumflex.engine.stacking import Stack
from circumflex.engine.tuned import TunedFit
from circumflex.results.alike import alike_fits
from circumflex.results.facts import Estimates, TrainingFacts
from circumflex.results.trained import TrainedModel


def stack(fits: Any) -> TrainedModel:
    """A weighted mean of fits that share their resamples. It predicts and saves like any model.

    The weights are not negative, sum to one, and give the held-out predictions their least
    squared error. On fewer than 2,000 rows it is scored in nested folds, which refits the members.
    Give a dict from names to trained models, a list, or a comparison.

    >>> import circumflex as cx
    >>> cars = cx.load_dataset("mtcars")
    >>> fits = {name: cx.train(f"mpg ~ {name}", cars, method="lm") for name in ("wt", "hp")}
    >>> round(float(cx.stack(fits).final_model.weights.sum()), 6)
    1.0
    """
    named = alike_fits(fits, "stack")
    first = next(iter(named.values()))
    for name, fit in named.items():
        if fit.schema.outcome.outputs and not fit.facts.probabilities:
            raise CircumflexError(f"A stack blends probabilities, and '{name}' has none. Drop it.")
    if not any(metric.can_score for metric in first.board.metrics):
        raise CircumflexError("The first model's metric was lost in saving. Train it again.")
    data, positions = _joined(named)
    members = {name: fit.as_fit() for name, fit in named.items()}
    recipe = Stack({name: member.recipe for name, member in members.items()}, positions)
    blended = recipe.blend(data, dict(members), members.__getitem__, first.facts.threads)
    on_data = [note for note in first.notes if all(note in fit.notes for fit in named.values())]
    needed = {name for fit in named.values() for name in fit.predictors}
    lag = min(filter(None, (fit.schema.shortest_lag for fit in named.values())), default=None)
    return TrainedModel(
        replace(first.schema, columns=blended.predictor.design, unused=(), shortest_lag=lag),
        blended.predictor,
        blended.board,
        TrainingFacts.of(blended, first.facts.threads),
        first.control,
        [*(note for note in on_data if note.kind == "data"), *blended.notes],
        blended.recipe,
        blended.chosen,
        blended.history,
        first.index,
        Estimates(
            given_baseline=first.estimates.given_baseline,
            optimism_removed=blended.optimism,
            new_value=_new_value_score(named, blended),
        ),
        first.all_rows,
    ).ignoring([name for name in data.names if name not in needed])


def _new_value_score(fits: dict[str, TrainedModel], blended: TunedFit) -> NewValueScore | None:
    """That of the heaviest member, since the stack has no table to find the column in."""
    assert isinstance(blended.chosen, Stack)
    name = blended.chosen.heaviest
    found = fits[name].estimates.new_value
    return found and replace(found, member=name)


def _joined(fits: dict[str, TrainedModel]) -> tuple[Dataset, dict[str, Ints]]:
    """Every column that some member was trained on, and where each member's are."""
    tables = {name: fit.kept_history().data for name, fit in fits.items()}
    first = next(iter(tables.values()))
    if all(data.x is first.x for data in tables.values()):
        return first, dict.fromkeys(fits, np.arange(first.n_columns))
    columns: dict[Column, Floats] = {}
    for data in tables.values():
        for column, values in zip(data.columns, data.dense().x.T, strict=True):
            if not np.array_equal(columns.setdefault(column, values), values, equal_nan=True):
                raise CircumflexError(
                    f"The column '{column.name}' differs between the models' training tables. "
                    "Train them on one table, with a name of its own for each version."
                )
    place = {column: at for at, column in enumerate(columns)}
    positions = {k: np.array([place[c] for c in data.columns], int) for k, data in tables.items()}
    x = np.reshape(list(columns.values()), (len(columns), len(first))).T
    return first.with_x(x, list(columns)), positions

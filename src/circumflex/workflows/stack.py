"""`stack`: a blend of fits, learned from their held-out predictions."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, overload

import numpy as np
import pandas as pd

from circumflex.analysis.reruns import NewValueScore
from circumflex.core.arguments import MethodLike
from circumflex.core.arrays import Floats, Ints
from circumflex.core.dataset import Column, Dataset
from circumflex.core.errors import CircumflexError
from circumflex.core.method import Method
from circumflex.engine.recipes import Fit, Tuned
from circumflex.engine.stacking import Stack
from circumflex.methods.registry import get_method
from circumflex.pipeline.monotone import rules_of
from circumflex.results.comparison import Comparison, alike_fits, distinct_labels
from circumflex.results.finishing import ignoring
from circumflex.results.predicting import TablePredictor
from circumflex.results.record import Estimates, Record, TrainingFacts
from circumflex.results.trained import TrainedModel, record_of, trained_model


@overload
def stack(
    fits: Comparison | Sequence[TrainedModel] | Mapping[str, TrainedModel],
) -> TrainedModel: ...
@overload
def stack(fits: Sequence[MethodLike] | Mapping[str, MethodLike]) -> Method: ...
def stack(fits: Any) -> TrainedModel | Method:
    """A weighted mean of fits that share their resamples. It predicts and saves like any model.

    The weights are not negative, sum to one, and give the held-out predictions their least
    loss. On fewer than 2,000 rows it is scored in nested folds, which refits the members.
    Give a dict from names to trained models, a list, or a comparison.

    Given methods in place of fits, it is a method, for `train`, `bag` or a selection. Each of its
    fits tunes and weighs the members in five folds. Their parameters have names such as "knn.k".

    >>> import circumflex as cx
    >>> cars = cx.load_dataset("mtcars")
    >>> fits = {name: cx.train(f"mpg ~ {name}", cars, method="lm") for name in ("wt", "hp")}
    >>> round(float(cx.stack(fits).final_model.weights.sum()), 6)
    1.0
    >>> cx.train("mpg ~ wt", cars, cx.stack(["lm", "knn"]), control="cv").method
    'stack'
    """
    parts = list(fits.values() if isinstance(fits, Mapping) else fits) if _is_several(fits) else []
    if parts and not any(isinstance(each, TrainedModel) for each in parts):
        methods = [get_method(each) for each in parts]
        names = fits if isinstance(fits, Mapping) else distinct_labels(m.name for m in methods)
        return Stack({str(name): Tuned(each) for name, each in zip(names, methods, strict=True)})
    return _of_fits({name: record_of(fit) for name, fit in alike_fits(fits, "stack").items()})


def _is_several(fits: Any) -> bool:
    return isinstance(fits, list | tuple | Mapping) and len(fits) > 1


def _of_fits(records: dict[str, Record]) -> TrainedModel:
    first = next(iter(records.values()))
    for name, record in records.items():
        if record.schema.outcome.outputs and not record.facts.probabilities:
            raise CircumflexError(f"A stack blends probabilities, and '{name}' has none. Drop it.")
    if not any(metric.can_score for metric in first.board.metrics):
        raise CircumflexError("The first model's metric was lost in saving. Train it again.")
    _check_rules(records)
    data, positions = _joined({name: each.kept_history().data for name, each in records.items()})
    members = {name: record.as_fit() for name, record in records.items()}
    recipe = Stack({name: member.recipe for name, member in members.items()}, positions)
    fit = recipe.blend(data, dict(members), first.facts.threads)

    schemas = [record.schema for record in records.values()]
    lag = min(filter(None, (schema.shortest_lag for schema in schemas)), default=None)
    schema = replace(first.schema, columns=fit.predictor.design, unused=(), shortest_lag=lag)
    schema = replace(schema, pools_rare_labels=any(each.pools_rare_labels for each in schemas))
    facts = TrainingFacts.of(fit, first.facts.threads)
    shared = [note for note in first.notes if all(note in each.notes for each in records.values())]
    record = replace(
        first,
        shipped=TablePredictor(schema, fit.predictor, facts.method, facts.probabilities),
        board=fit.board,
        facts=facts,
        notes=[*(note for note in shared if note.kind == "data"), *fit.notes],
        recipe=fit.recipe,
        chosen=fit.chosen,
        history=fit.history,
        all_rows=_all_rows(records),
        estimates=Estimates(
            given_baseline=first.estimates.given_baseline,
            optimism_removed=fit.optimism,
            new_value=_new_value_score(records, fit),
        ),
    )
    needed = {column.name for schema in schemas for column in schema.needed}
    return trained_model(ignoring(record, [name for name in data.names if name not in needed]))


def _check_rules(records: dict[str, Record]) -> None:
    """A blend is monotone in a column only if every member that reads it is so, the same way."""
    rules = {name: rules_of(record.predictor) for name, record in records.items()}
    for (name, own), (other, record) in itertools.product(rules.items(), records.items()):
        for column in (each.name for each in record.schema.columns if each.name in own):
            if rules[other].get(column) != own[column]:
                raise CircumflexError(
                    f"'{name}' is monotone in '{column}', and blending it with '{other}' would "
                    "undo that. Train every member with the same monotone=, or none with any."
                )


def _new_value_score(records: dict[str, Record], blended: Fit) -> NewValueScore | None:
    """That of the heaviest member, since the stack has no table to find the column in."""
    assert isinstance(blended.chosen, Stack)
    name = blended.chosen.heaviest
    found = records[name].estimates.new_value
    return found and replace(found, member=name)


def _all_rows(records: dict[str, Record]) -> tuple[Dataset, pd.Index] | None:
    """With the rows of weight zero, where every member's table had the same ones."""
    tables = {name: each.all_rows for name, each in records.items() if each.all_rows}
    indexes = [index for _, index in tables.values()]
    if len(tables) < len(records) or not all(map(indexes[0].equals, indexes)):
        return None
    return _joined({name: data for name, (data, _) in tables.items()})[0], indexes[0]


def _joined(tables: dict[str, Dataset]) -> tuple[Dataset, dict[str, Ints]]:
    """Every column that some member was trained on, and where each member's are."""
    first = next(iter(tables.values()))
    if all(data.x is first.x for data in tables.values()):
        return first, {}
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

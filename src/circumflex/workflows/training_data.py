"""From the user's table to checked training rows and their resamples."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from circumflex.core.arrays import Bools, Floats, Ints
from circumflex.core.dataset import Column, Dataset
from circumflex.core.errors import CircumflexError, count, listing
from circumflex.core.limits import MAX_LEVELS
from circumflex.core.method import Parameter
from circumflex.core.outcome import OutcomeKind, OutcomeRequest
from circumflex.formula.formula import Formula
from circumflex.metrics.inputs import read_weights
from circumflex.outcomes.kinds import read_outcome
from circumflex.resampling.control import TrainControl
from circumflex.resampling.schemes import make_resamples
from circumflex.resampling.splits import Resamples
from circumflex.resampling.windows import time_column, time_values
from circumflex.results.schema import Schema
from circumflex.tables.encoding import READING, describe_column, describe_columns, encode, level_key
from circumflex.workflows.cautions import cautions
from circumflex.workflows.inputs import Inputs, read_inputs

_GLANCE = 100


@dataclass(frozen=True)
class Roles:
    """The keywords that say what the rows mean and how they are split."""

    control: Any = None
    weights: Any = None
    groups: Any = None
    time: Any = None
    positive: Any = None
    task: Any = None
    seed: Any = 0


@dataclass(frozen=True)
class TrainingData:
    """The checked rows and their resamples, which every method in a run shares.

    `notes` are remarks on the data.
    """

    data: Dataset
    index: pd.Index
    formula: Formula
    schema: Schema
    control: TrainControl
    resamples: Resamples
    seed: int
    notes: list[str]


def read_training_data(
    first: Any, second: Any, roles: Roles, able: Collection[OutcomeKind]
) -> TrainingData:
    """Read a formula and a table, or x and y. `able` is what the method can do."""
    control, seed = _control(roles.control), _seed(roles.seed)
    inputs = read_inputs(first, second, _reserved(roles))
    kept = inputs.outcome.notna().to_numpy()
    if not kept.any():
        raise CircumflexError(f"The outcome '{inputs.term.label}' is missing in every row.")
    notes = list(inputs.notes)
    if not kept.all():
        notes.append(f"Left out for having no outcome: {count(int((~kept).sum()), 'row')}.")
    frame = _rows(inputs.frame, kept)
    term, task = inputs.term, roles.task
    if term.as_classes and str(task).lower() == "regression":
        raise CircumflexError("factor() makes the outcome classes. Leave out it or task=.")
    task = task or ("classification" if term.as_classes else None)
    outcome, y = read_outcome(
        OutcomeRequest(_rows(inputs.outcome, kept), term.label, able, task, roles.positive)
    )
    time = _rows(inputs.beside(roles.time, "time"), kept)
    times = None if time is None else time_values(time)
    data = replace(
        _predictors(frame, inputs.formula, _name(roles.time)),
        y=y,
        outcome=outcome,
        weights=read_weights(_rows(inputs.beside(roles.weights, "weights"), kept)),
        groups=_groups(_rows(inputs.beside(roles.groups, "groups"), kept)),
        time=times,
    )
    resamples = make_resamples(control, data, times, seed, None if kept.all() else kept)
    notes += cautions(data, _name(roles.time))
    schema = _schema(inputs, data, roles)
    return TrainingData(data, frame.index, inputs.formula, schema, control, resamples, seed, notes)


def _control(control: Any) -> TrainControl:
    if isinstance(control, TrainControl):
        return control
    if control is None:
        return TrainControl()
    if isinstance(control, str) or hasattr(control, "get_n_splits"):
        return TrainControl(control)
    raise CircumflexError(
        f"control must be a TrainControl, such as TrainControl('cv', number=5), not {control!r}."
    )


def _seed(seed: Any) -> int:
    if seed is None:
        return int(np.random.default_rng().integers(2**31))
    return int(Parameter("seed", 0, kind=int).check(seed))


def _name(given: Any) -> str | None:
    return given if isinstance(given, str) else None


def _reserved(roles: Roles) -> set[str]:
    return {name for name in map(_name, (roles.weights, roles.groups)) if name is not None}


def _rows(table: Any, kept: Bools) -> Any:
    return table if table is None or kept.all() else table[kept]


def _predictors(frame: pd.DataFrame, formula: Formula, time_name: str | None) -> Dataset:
    chosen, factors = frame[formula.sources], formula.only_as_factors
    columns = list(describe_columns(chosen))
    for at, column in enumerate(columns):
        if column.name in factors and column.kind == "number":
            columns[at] = _as_factor(chosen[column.name])
        elif column.name == time_name and column.name not in factors:
            # As labels, the held-out times would all be unknown ones.
            columns[at] = time_column(chosen[column.name])
    for column in columns:
        if len(column.levels) > MAX_LEVELS:
            raise CircumflexError(
                f"'{column.name}' has {len(column.levels):,} levels, and the limit is "
                f"{MAX_LEVELS:,}. Group its rare levels, or leave it out."
            )
    data = encode(chosen, columns)
    _refuse_infinities(data.x, data.names)
    return data


def _as_factor(values: pd.Series) -> Column:
    column = describe_column(values.astype("category"))
    return replace(column, levels=tuple(map(level_key, column.levels)))


def _refuse_infinities(x: Floats, names: list[str]) -> None:
    if (infinite := np.isinf(x)).any():
        where = np.array(names)[infinite.any(axis=0)]
        raise CircumflexError(
            f"There are infinite values in {listing(where)} "
            f"({count(int(infinite.sum()), 'cell')}). Correct them, or make them missing."
        )


def _groups(values: pd.Series | None) -> Ints | None:
    if values is None:
        return None
    if missing := int(values.isna().sum()):
        raise CircumflexError(
            f"The group is missing in {count(missing, 'row')}. Fill it in, or leave those rows out."
        )
    codes: Ints = pd.factorize(values)[0].astype(np.int64)
    return codes


def _schema(inputs: Inputs, data: Dataset, roles: Roles) -> Schema:
    frame, term = inputs.frame, inputs.term
    in_table = [name for name in term.sources if name in frame]
    return Schema(
        formula=inputs.formula.text,
        columns=data.columns,
        table_names=tuple(frame.columns),
        term=term,
        outcome=data.outcome,
        outcome_columns=describe_columns(frame[in_table]),
        weights=_name(roles.weights),
        groups=_name(roles.groups),
        time=_name(roles.time),
        reading={**frame.attrs.get(READING, {}), "sizes": _usual_sizes(data)},
    )


def _usual_sizes(data: Dataset) -> dict[str, float]:
    """To the nearest power of ten, which is enough to tell 1.234 from 1,234 in a one-row file."""
    top = np.abs(data.x[:_GLANCE])
    known = top > 0
    powers = np.log10(np.where(known, top, 1)).sum(axis=0) / known.sum(axis=0).clip(1)
    return dict(zip(data.names, (10 ** powers.round().clip(-300, 300)).tolist(), strict=True))

"""A scikit-learn transformer as a step."""

from __future__ import annotations

import copy
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from circumflex.core.arrays import Array, Bools, Floats
from circumflex.core.dataset import Column, Dataset
from circumflex.core.errors import CircumflexError
from circumflex.core.method import Parameter, Params
from circumflex.core.state import storable
from circumflex.preprocess.base import ColumnStep, all_sources, some, substitute, unused_names
from circumflex.preprocess.guards import flag_gaps, flagged
from circumflex.tables.encoding import decode


@storable("foreign_step")
@dataclass(eq=False)
class ForeignStep(ColumnStep):
    """Runs a clone of `transformer` on the numeric columns, or on all that `only` names.

    Whether it can take a gap is found by trying: pipelines and most users' classes do not say.
    """

    transformer: Any = None

    outputs_: tuple[Column, ...] = field(init=False, repr=False)

    @property
    def name(self) -> str:  # type: ignore[override]
        return type(self.transformer).__name__

    def parameters(self) -> list[Parameter]:
        return [Parameter(name, value) for name, value in self.transformer.get_params().items()]

    def with_options(self, values: Params) -> Self:
        return replace(self, transformer=_clone(self.transformer).set_params(**values))

    def fit_transform(self, data: Dataset, seed: int) -> tuple[Self, Dataset]:
        fitted = copy.copy(self)
        inputs = fitted._choose_inputs(data)
        if not inputs.n_columns:
            return fitted, data
        try:
            values = fitted._fit(inputs, seed)
        except ValueError as error:
            if np.isnan(inputs.x).any():
                return fitted, flag_gaps(data, np.isnan(inputs.x), inputs.columns)
            raise CircumflexError(f"The step {self.name} failed: {error}") from error
        fitted.outputs_ = fitted._name_outputs(data, inputs, values.shape[1])
        return fitted, fitted._put_back(data, inputs, values)

    def transform(self, data: Dataset) -> Dataset:
        if not self.names_:
            return data
        inputs = data.select(self.positions_)
        values = np.full((len(data), len(self.outputs_)), np.nan)
        gaps, usable = np.isnan(inputs.x), ~flagged(data)
        whole = usable & ~gaps.any(axis=1)
        if whole.any():
            values[whole] = self._apply(inputs, whole)
        refused = self._try_gaps(inputs, np.flatnonzero(usable & ~whole), values)
        data = flag_gaps(data, gaps & refused[:, None], inputs.columns)
        return self._put_back(data, inputs, values)

    def describe(self) -> str:
        before, after = set(self.names_), {column.name for column in self.outputs_}
        dropped = [name for name in self.names_ if name not in after]
        made = [column.name for column in self.outputs_ if column.name not in before]
        if made:
            return f"made {some(made)} from {some(self.names_)}"
        if dropped:
            return f"kept {some([c.name for c in self.outputs_])}; dropped {some(dropped)}"
        return f"transformed {some(self.names_)}"

    def _choose_inputs(self, data: Dataset) -> Dataset:
        self.choose(data)
        chosen = {*self.names_, *(self.only or ())}
        self.positions_ = np.flatnonzero([name in chosen for name in data.names])
        inputs = data.select(self.positions_)
        self.names_ = inputs.names
        self.outputs_ = ()
        return inputs

    def _fit(self, inputs: Dataset, seed: int) -> Floats:
        self.transformer = _clone(self.transformer)
        unseeded = {
            name: seed
            for name, value in self.transformer.get_params().items()
            if name.rpartition("__")[2] == "random_state" and value is None
        }
        self.transformer.set_params(**unseeded)
        y = inputs.outcome.labels(inputs.y) if inputs.outcome.classes else inputs.y.copy()
        table, outcome = _table(inputs), y if len(y) else None
        if hasattr(self.transformer, "fit_transform"):
            return self._numbers(self.transformer.fit_transform(table, outcome), len(inputs))
        self.transformer.fit(table, outcome)
        return self._numbers(self.transformer.transform(_table(inputs)), len(inputs))

    def _apply(self, inputs: Dataset, rows: Array) -> Floats:
        chosen = Dataset(inputs.x[rows], inputs.columns)
        return self._numbers(self.transformer.transform(_table(chosen)), len(chosen))

    def _try_gaps(self, inputs: Dataset, rows: Array, values: Floats) -> Bools:
        """Put into `values` what it makes of the `rows` with gaps. Gives those that it refuses."""
        refused = np.zeros(len(inputs), dtype=bool)
        batches = [rows] if len(rows) else []
        while batches:
            batch = batches.pop()
            try:
                values[batch] = self._apply(inputs, batch)
            except ValueError:
                # It may take gaps in some columns only, and no row may suffer for another's.
                pattern = np.unique(np.isnan(inputs.x[batch]), axis=0, return_inverse=True)[1]
                if pattern.any():
                    batches += [batch[pattern == each] for each in range(pattern.max() + 1)]
                else:
                    refused[batch] = True
        return refused

    def _numbers(self, output: Any, n_rows: int) -> Floats:
        try:
            values = np.array(output.toarray() if hasattr(output, "toarray") else output, float)
        except (TypeError, ValueError) as error:
            raise CircumflexError(f"it must give numbers ({error}).") from error
        if values.shape[:1] != (n_rows,):
            raise CircumflexError("it must give one row for each row that it gets.")
        return values.reshape(n_rows, -1)

    def _name_outputs(self, data: Dataset, inputs: Dataset, width: int) -> tuple[Column, ...]:
        try:
            names = [str(name) for name in self.transformer.get_feature_names_out()]
        except AttributeError:
            names = inputs.names
        if len(names) != width:
            names = [f"{self.name.lower()}{number}" for number in range(width)]
        by_name = dict(zip(inputs.names, inputs.columns, strict=True))
        mixed = Column("", sources=all_sources(inputs.columns), blended=inputs.n_columns > 1)
        origins = [by_name.get(name, mixed) for name in names]
        names = unused_names(names, set(data.names) - set(by_name))
        return tuple(
            Column(name, sources=origin.sources, blended=origin.blended)
            for name, origin in zip(names, origins, strict=True)
        )

    def _put_back(self, data: Dataset, inputs: Dataset, values: Floats) -> Dataset:
        blended = [column.blended for column in self.outputs_]
        smeared = np.isnan(values[:, blended]).any(axis=1, keepdims=True)
        if smeared.any():
            data = flag_gaps(data, np.isnan(inputs.x) & smeared, inputs.columns)
        result = substitute(data, self.positions_, values, self.outputs_)
        if len(self.positions_) == data.n_columns:
            return result
        # Columns that keep their name keep their place; new ones come last.
        place = {name: position for position, name in enumerate(data.names)}
        order = np.argsort([place.get(name, len(place)) for name in result.names], kind="stable")
        return result.select(order)


def _table(inputs: Dataset) -> Any:
    columns = [c if c.is_category else Column(c.name) for c in inputs.columns]
    return decode(Dataset(inputs.x, tuple(columns)))


def _clone(transformer: Any) -> Any:
    from sklearn.base import clone  # Loaded only by those who bring a transformer.

    return clone(transformer)

"""Users' own code as steps: a scikit-learn transformer, or a subclass of `Step`."""

from __future__ import annotations

import copy
import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Self

import numpy as np
import scipy

from circumflex.core.arrays import Array, Bools, Ints
from circumflex.core.dataset import Column, Dataset
from circumflex.core.errors import CircumflexError, listing
from circumflex.core.estimators import (
    Input,
    fresh_copy,
    input_of,
    is_a,
    library_of,
    parts_of,
    parts_that_split,
    seed_unseeded,
)
from circumflex.core.method import Parameter, Params, parameter
from circumflex.core.shared_work import once
from circumflex.core.state import storable
from circumflex.core.step import Stage, Step, all_sources
from circumflex.preprocess.base import (
    NOT_AFFINE,
    ColumnStep,
    all_finite,
    numeric_positions,
    some_columns,
    unused_names,
)
from circumflex.preprocess.categories import remark_on_new_labels
from circumflex.preprocess.guards import flag_missing, flagged
from circumflex.preprocess.text import is_prose
from circumflex.tables.encoding import decode

_SPARSE = {"TruncatedSVD", "MaxAbsScaler", "Normalizer", "TfidfTransformer", "VarianceThreshold"}
_KEEPING_ORDER = {
    *("StandardScaler", "MinMaxScaler", "MaxAbsScaler", "RobustScaler"),
    *("PowerTransformer", "QuantileTransformer", "SimpleImputer", "SelectorMixin"),
}
_PLAIN_SCORES = {"chi2", "f_classif", "f_regression"}


@storable("foreign_step")
class ForeignStep(ColumnStep):
    """Runs a clone of `transformer` on the columns of its kind, or on all that `only` names.

    With `own_columns` those are the user's own, and otherwise the design matrix's.
    Whether it takes missing values is found by trying: pipelines and most classes do not say.
    """

    is_foreign = reads_across_columns = True

    transformer: Any = parameter(None)
    own_columns: bool = parameter(False)

    outputs_: tuple[Column, ...]
    filled_: tuple[str, ...]

    @property
    def name(self) -> str:  # type: ignore[override]
        return type(self.transformer).__name__

    @classmethod
    def of(cls, transformer: Any, only: tuple[str, ...] | None) -> ForeignStep:
        wants = input_of(transformer)
        return cls(only, transformer, wants != "numbers" and (wants != "unknown" or bool(only)))

    @functools.cached_property
    def input(self) -> Input:
        return input_of(self.transformer)

    @property
    def stage(self) -> Stage:  # type: ignore[override]
        return "source" if self.own_columns else "design"

    @property
    def keeps_sparse(self) -> bool:  # type: ignore[override]
        """Only those that give the same answer either way."""
        return self._is_stock and (self._has_plain_score or is_a(self.transformer, _SPARSE))

    @property
    def keeps_order(self) -> bool:  # type: ignore[override]
        return self._is_stock and is_a(self.transformer, _KEEPING_ORDER)

    @property
    def _has_plain_score(self) -> bool:
        """Whether it ranks the columns by a statistic that involves no chance."""
        score = getattr(self.transformer, "score_func", None)
        return getattr(score, "__name__", "") in _PLAIN_SCORES

    def takes(self, column: Column) -> bool:
        if not self.own_columns:
            return column.is_numeric
        if self.only is not None:
            return column.name in self.only
        if self.input == "text":
            return is_prose(column)
        return column.is_category or self.input != "categories"

    def positions_in(self, columns: Sequence[Column]) -> Ints:
        if self.only is None and not self.own_columns:
            return numeric_positions(columns)
        named = frozenset(self.only or ())
        return np.flatnonzero([self.covers(column) or column.name in named for column in columns])

    def affine(self) -> dict[str, tuple[float, float]]:
        names = [] if self._selects else [column.name for column in self.outputs_]
        return dict.fromkeys(names, NOT_AFFINE)

    def options(self) -> list[Parameter]:
        return [Parameter(name, value) for name, value in self.transformer.get_params().items()]

    def with_options(self, values: Params) -> Self:
        return self.with_values(transformer=fresh_copy(self.transformer).set_params(**values))

    def fit_transform(self, data: Dataset, seed: int) -> tuple[Self, Dataset]:
        fitted = copy.copy(self)
        inputs = fitted._choose_inputs(data)
        if not inputs.n_columns:
            return fitted, data
        try:
            values = fitted._fit(inputs, seed)
        except ValueError as error:
            if (incomplete := flag_missing(data, _missing_cells(inputs), inputs.columns)).faults:
                return fitted, incomplete
            raise CircumflexError(f"The step {self.name} failed: {error}") from error
        fitted.outputs_ = fitted._name_outputs(data, inputs, values.shape[1])
        result = fitted._put_back(data, inputs, values)
        if not all_finite(inputs.stored):
            fitted.filled_ = fitted._filled_between(inputs, result)
        return fitted, result

    def fit_tables(self, tables: Sequence[Dataset], seed: int) -> tuple[Self, list[Dataset]]:
        if not any(is_a(part, {"TargetEncoder"}) for part in parts_of(self.transformer)):
            return super().fit_tables(tables, seed)
        # Only its fit keeps a training row's own outcome out of that row's value.
        fits = [self.fit_transform(table, seed) for table in tables]
        return fits[0][0], [table for _, table in fits]

    def filled(self) -> tuple[str, ...]:
        return self.filled_

    def transform(self, data: Dataset) -> Dataset:
        if not self.names_:
            return data
        inputs = self._inputs(data)
        if self.own_columns:
            for position, column in enumerate(inputs.columns):
                if column.is_category:
                    data = remark_on_new_labels(data, inputs.x[:, position], column)
        usable = ~flagged(data)
        cells = inputs.low_rank.condensed()[0].data if inputs.low_rank else inputs.stored
        if len(data) and usable.all() and all_finite(cells):
            return self._put_back(
                data, inputs, _stacked(list(map(self._apply, inputs.in_blocks())))
            )
        missing = _missing_cells(inputs)
        whole = usable & ~missing.any(axis=1)
        rows = np.flatnonzero(whole)
        answers = [(rows, self._apply(inputs.take(rows)))] if len(rows) else []
        refused = self._try_incomplete(inputs, missing, np.flatnonzero(usable & ~whole), answers)
        data = flag_missing(data, missing & refused[:, None], inputs.columns)
        return self._put_back(data, inputs, _gathered(answers, (len(data), len(self.outputs_))))

    def describe(self) -> str:
        before, after = set(self.names_), {column.name for column in self.outputs_}
        dropped = [name for name in self.names_ if name not in after]
        made = [column.name for column in self.outputs_ if column.name not in before]
        if made:
            return f"made {some_columns(made)} from {some_columns(self.names_)}"
        if dropped:
            kept = [column.name for column in self.outputs_]
            return f"kept {some_columns(kept)}; dropped {some_columns(dropped)}"
        return f"transformed {some_columns(self.names_)}"

    @functools.cached_property
    def _is_stock(self) -> bool:
        """Whether all of it is scikit-learn's own and reads numbers, to which names are a cost."""
        parts = parts_of(self.transformer)
        return self.input == "numbers" and all(
            library_of(part) == "sklearn" and not is_a(part, {"FunctionTransformer"})
            for part in parts
        )

    @property
    def _selects(self) -> bool:
        return self._is_stock and hasattr(self.transformer, "get_support")

    def _filled_between(self, inputs: Dataset, result: Dataset) -> tuple[str, ...]:
        # An encoder makes a level of a missing category, which is no estimate.
        imputes = any(is_a(part, {"_BaseImputer"}) for part in parts_of(self.transformer))
        before, after = (
            [data.columns[at] for at, _ in data.rows_by_column(np.isnan(data.stored))]
            for data in (inputs, result)
        )
        incomplete = all_sources([column for column in before if imputes or column.is_numeric])
        return tuple(name for name in incomplete if name not in all_sources(after))

    def _choose_inputs(self, data: Dataset) -> Dataset:
        self.settle_columns(data)
        self.outputs_, self.filled_ = (), ()
        return self._inputs(data)

    def _inputs(self, data: Dataset) -> Dataset:
        inputs = data if len(self.positions_) == data.n_columns else data.select(self.positions_)
        return inputs if self.keeps_sparse else inputs.dense()

    def _given(self, inputs: Dataset) -> Any:
        """The rows in the form that the transformer takes."""
        if self.own_columns and self.input == "text":
            if inputs.n_columns > 1:
                raise CircumflexError(
                    f"it takes one column of text, and there are {listing(inputs.names)}. Limit it "
                    "to one, as in (step, ['review'])."
                )
            return decode(inputs).iloc[:, 0].astype(object).fillna("")
        if self.own_columns:
            return decode(inputs)
        numeric = self.only is None or all(column.is_numeric for column in inputs.columns)
        if numeric and self._is_stock and not hasattr(self.transformer, "feature_names_in_"):
            # A copy, because transformers with copy=False write to their input.
            return inputs.x if self._selects else inputs.x.copy()
        columns = [Column(c.name) if c.is_numeric else c for c in inputs.columns]
        return decode(Dataset(inputs.x, tuple(columns)))

    def _fit(self, inputs: Dataset, seed: int) -> Any:
        self.transformer = fresh_copy(self.transformer)
        seed_unseeded(self.transformer, seed)
        if parts_that_split(self.transformer, len(inputs)):
            distinct = inputs.distinct()[0]
            if (
                inputs.rows is not None
                and distinct.rows is not None
                and len(distinct) < len(inputs)
            ):
                # Each copy of a row gets what that row got from folds that held none of them.
                return self._fit_rows(distinct)[distinct.rows.searchsorted(inputs.rows)]
        return self._fit_rows(inputs)

    def _fit_rows(self, inputs: Dataset) -> Any:
        y = inputs.outcome.labels(inputs.y) if inputs.outcome.classes else inputs.y.copy()
        given, outcome = self._given(inputs), y if len(y) else None
        if hasattr(self.transformer, "fit_transform"):
            with self._sharing_scores(inputs):
                return _numbers(self.transformer.fit_transform(given, outcome), len(inputs))
        self.transformer.fit(given, outcome)
        return self._apply(inputs)

    @contextmanager
    def _sharing_scores(self, inputs: Dataset) -> Iterator[None]:
        """A filter gives the columns the same scores, however many of them a candidate keeps."""
        if not (self._selects and self._has_plain_score):
            yield
            return
        score = self.transformer.score_func
        self.transformer.score_func = lambda x, y: once(inputs, score, lambda: score(x, y))
        try:
            yield
        finally:
            self.transformer.score_func = score

    def _apply(self, inputs: Dataset) -> Any:
        if self._selects and all_finite(inputs.stored):
            return inputs.x[:, self._support]
        return _numbers(self.transformer.transform(self._given(inputs)), len(inputs))

    @functools.cached_property
    def _support(self) -> Array:
        return np.flatnonzero(self.transformer.get_support())

    def _try_incomplete(
        self, inputs: Dataset, missing: Bools, rows: Array, answers: list[Any]
    ) -> Bools:
        """Add to `answers` what it makes of incomplete `rows`. Gives those that it refuses."""
        refused = np.zeros(len(inputs), dtype=bool)
        batches = [rows] if len(rows) else []
        while batches:
            batch = batches.pop()
            try:
                answers.append((batch, self._apply(inputs.take(batch))))
            except ValueError:
                # It may take them in some columns only, and no row may suffer for another's.
                pattern = np.unique(missing[batch], axis=0, return_inverse=True)[1]
                if pattern.any():
                    batches += [batch[pattern == each] for each in range(pattern.max() + 1)]
                else:
                    refused[batch] = True
        return refused

    def _name_outputs(self, data: Dataset, inputs: Dataset, width: int) -> tuple[Column, ...]:
        if self._selects:
            return tuple(inputs.columns[position] for position in self._support.tolist())
        given = inputs.names
        try:
            unnamed = self._is_stock and not hasattr(self.transformer, "feature_names_in_")
            name_them = self.transformer.get_feature_names_out
            names = [str(name) for name in (name_them(given) if unnamed else name_them())]
        except AttributeError:
            names = given
        if len(names) != width:
            names = [f"{self.name.lower()}{number}" for number in range(width)]
        by_name = dict(zip(given, inputs.columns, strict=True))
        sources = all_sources(inputs.columns)
        term = given[0] if len(given) == 1 else self.name
        mixed = Column("", sources=sources, mixed=inputs.n_columns > 1, term=term)
        origins = [by_name.get(name, mixed) for name in names]
        names = unused_names(names, set(data.names) - set(by_name))
        return tuple(
            Column(name, sources=c.sources, mixed=c.mixed, term=c.term or name, label=c.label)
            for name, c in zip(names, origins, strict=True)
        )

    def _put_back(self, data: Dataset, inputs: Dataset, values: Any) -> Dataset:
        if not isinstance(values, np.ndarray) and not (self.own_columns or inputs.is_sparse):
            values = values.toarray()
        if isinstance(values, np.ndarray) and not all_finite(values):
            mixed = [column.mixed for column in self.outputs_]
            smeared = np.isnan(values[:, mixed]).any(axis=1, keepdims=True)
            data = flag_missing(data, _missing_cells(inputs) & smeared, inputs.columns)
        return self.put_back(data, values, self.outputs_)


@storable("own_step")
class OwnStep(ColumnStep):
    """Runs a copy of a user's `step` on the columns of its stage, and checks what it gives."""

    is_foreign = reads_across_columns = True

    step: Step = parameter(None)

    outputs_: list[str]

    @property
    def name(self) -> str:  # type: ignore[override]
        return type(self.step).__name__ if self.step.name == Step.name else self.step.name

    @property
    def stage(self) -> Stage:  # type: ignore[override]
        if self.step.stage not in ("source", "design"):
            raise CircumflexError(f"The stage of {self.name} must be 'design' or 'source'.")
        return self.step.stage

    @property
    def keeps_sparse(self) -> bool:  # type: ignore[override]
        return self.step.keeps_sparse

    @property
    def keeps_order(self) -> bool:  # type: ignore[override]
        return self.step.keeps_order

    def takes(self, column: Column) -> bool:
        return column.is_numeric or self.only is not None or self.stage == "source"

    def positions_in(self, columns: Sequence[Column]) -> Ints:
        return np.flatnonzero(list(map(self.covers, columns)))

    def fit_transform(self, data: Dataset, seed: int) -> tuple[Self, Dataset]:
        fitted = copy.copy(self)
        fitted.settle_columns(data)
        # A deep copy, since resamples run side by side and a step may change its own lists.
        fitted.step, outputs = copy.deepcopy(self.step).fit_transform(fitted._inputs(data), seed)
        fitted.outputs_ = self._checked(outputs, len(data)).names
        return fitted, fitted._put_back(data, outputs)

    def transform(self, data: Dataset) -> Dataset:
        outputs = self._checked(self.step.transform(self._inputs(data)), len(data))
        if outputs.names != self.outputs_:
            raise CircumflexError(
                f"The step {self.name} gave other columns than it gave for the training rows. "
                "Settle the columns in its learn()."
            )
        return self._put_back(data, outputs)

    def affine(self) -> dict[str, tuple[float, float]]:
        return dict.fromkeys(self.outputs_, NOT_AFFINE) | self.step.affine()

    def filled(self) -> tuple[str, ...]:
        return self.step.filled()

    def describe(self) -> str:
        return self.step.describe() or f"transformed {some_columns(self.names_)}"

    def _inputs(self, data: Dataset) -> Dataset:
        """A copy, so that a step which writes to its cells harms no other fit."""
        inputs = data.select(self.positions_)
        return inputs if self.keeps_sparse else inputs.dense()

    def _checked(self, outputs: Any, n_rows: int) -> Dataset:
        if not isinstance(outputs, Dataset) or outputs.x.shape != (n_rows, outputs.n_columns):
            raise CircumflexError(
                f"The step {self.name} must give data.with_x(x, columns), in which x has each row "
                "that it got and one column for each of the columns."
            )
        for at, column in enumerate(outputs.columns):
            if not column.is_category:
                continue
            codes = outputs.cells([at])
            if not np.isin(codes[~np.isnan(codes)], range(len(column.labels))).all():
                raise CircumflexError(
                    f"The step {self.name} left values in the category '{column.name}' that are "
                    f"no codes of its levels. If they are numbers, give Column('{column.name}')."
                )
        return outputs

    def _put_back(self, data: Dataset, outputs: Dataset) -> Dataset:
        """A column that names no `sources` is from its namesake, or else from all the inputs."""
        inputs = {column.name: column for column in self.chosen(data)}
        columns, others = list(outputs.columns), set(data.names) - set(inputs)
        if len(set(self.outputs_) - others) < len(columns):
            raise CircumflexError(f"The step {self.name} gave two columns the same name.")
        for at, column in enumerate(columns):
            if not column.sources:
                origins = [inputs[column.name]] if column.name in inputs else inputs.values()
                sources = all_sources(origins)
                columns[at] = replace(column, sources=sources, mixed=len(sources) > 1)
        data = replace(data, faults=outputs.faults, remarks=outputs.remarks)
        return self.put_back(data, outputs.x, columns)


def _missing_cells(inputs: Dataset) -> Bools:
    if all_finite(inputs.stored):
        return np.broadcast_to(False, (len(inputs), inputs.n_columns))
    return np.isnan(inputs.dense().x)


def _numbers(output: Any, n_rows: int) -> Any:
    """A transformer's output as a matrix of floats, which is sparse if that was."""
    try:
        values = output.tocsr() if hasattr(output, "tocsr") else np.array(output, float)
    except (TypeError, ValueError) as error:
        raise CircumflexError(f"it must give numbers ({error}).") from error
    if values.shape[:1] != (n_rows,):
        raise CircumflexError("it must give one row for each row that it gets.")
    return values if values.ndim == 2 else values.reshape(n_rows, -1)


def _stacked(parts: list[Any]) -> Any:
    if len(parts) == 1:
        return parts[0]
    return np.vstack(parts) if isinstance(parts[0], np.ndarray) else scipy.sparse.vstack(parts)


def _gathered(answers: list[tuple[Array, Any]], shape: tuple[int, int]) -> Any:
    """One matrix from the `answers` for some rows each. The other rows are flagged already."""
    if all(isinstance(values, np.ndarray) for _, values in answers):
        whole = np.full(shape, np.nan)
        for rows, values in answers:
            whole[rows] = values
        return whole
    found = scipy.sparse.vstack([scipy.sparse.csr_array(values) for _, values in answers]).tocoo()
    rows = np.concatenate([rows for rows, _ in answers])
    return scipy.sparse.csr_array((found.data, (rows[found.row], found.col)), shape=shape)

"""Preprocessing and design matrices outside `train`, as scikit-learn transformers."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn import get_config
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from circumflex.core.arrays import Array, Floats
from circumflex.core.dataset import Column, Dataset, counted
from circumflex.core.errors import CircumflexError, CircumflexWarning, match_name
from circumflex.core.method import Params
from circumflex.core.notes import spell_causes
from circumflex.core.seeds import derive_seed
from circumflex.core.step import Step
from circumflex.formula.formula import read_formula
from circumflex.outcomes.classes import Classes
from circumflex.preprocess.base import ColumnStep
from circumflex.preprocess.categories import CategoryStep
from circumflex.preprocess.foreign import ForeignStep
from circumflex.preprocess.guards import Densify, Guard, MissingGuard
from circumflex.preprocess.imputers import Imputer
from circumflex.preprocess.recipe import StepList, column_check, read_steps
from circumflex.tables.column_types import describe_column, describe_columns
from circumflex.tables.encoding import decode_column, encode, encode_column
from circumflex.tables.frames import as_frame, as_series, by_position, require_columns
from circumflex.tables.protocol import as_array_like, checked_rows
from circumflex.tables.text import is_identifier


class _TableTransformer(TransformerMixin, BaseEstimator):
    """A transformer that gives a table, and takes text and missing values."""

    def _new_rows(self, X: Any) -> pd.DataFrame:
        return by_position(checked_rows(self, X, self.n_features_in_), list(self.feature_names_in_))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        # A table has no one dtype.
        tags.transformer_tags.preserves_dtype = []
        return tags


class Preprocess(StepList, _TableTransformer):
    """Steps that are learned from one table and applied to others.

    Names and the index are kept. Text, booleans and dates pass through, unless a step is for them.
    Give it to `train(preprocess=...)`, or use it in a scikit-learn pipeline.

    Args:
        steps: Names, scikit-learn transformers and `Step`s. A dict, or a `(step, columns)` pair,
            limits a step to some columns.
        seed: Fixes the steps that draw at random.
        **options: The steps' options, such as `n_comp=2`, `thresh=0.9` or `k=3`. Write
            `pca__n_comp` for one step's alone.

    >>> import circumflex as cx
    >>> iris = cx.load_dataset("iris")
    >>> list(cx.Preprocess("pca", n_comp=2).fit_transform(iris))
    ['Species', 'PC1', 'PC2']
    """

    def __init__(self, steps: Any = ("center", "scale"), *, seed: int = 0, **options: Any) -> None:
        self.steps, self.seed, self._options = steps, seed, options

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {"steps": self.steps, "seed": self.seed, **self._options}

    def set_params(self, **params: Any) -> Self:
        self.steps, self.seed = params.pop("steps", self.steps), params.pop("seed", self.seed)
        self._options = self._options | params
        return self

    def unfitted_steps(self) -> list[ColumnStep]:
        """The steps in running order, with their options."""
        steps = read_steps(self.steps)
        options: list[Params] = [{} for _ in steps]
        for name, value in _our_spelling(self._options).items():
            for at, option in _takers(steps, name).items():
                options[at][option] = value
        return [
            step.with_options(own) if own else step
            for step, own in zip(steps, options, strict=True)
        ]

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn every step from the rows of `X`. Only supervised steps read `y`."""
        self.fit_transform(X, y)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> pd.DataFrame:
        frame = as_frame(checked_rows(self, X))
        if not len(frame):
            raise CircumflexError("The data has no rows. Give a table with some.")
        self.feature_names_in_ = np.array(frame.columns, dtype=object)
        self.n_features_in_ = frame.shape[1]
        readers = [
            s for s in self.unfitted_steps() if s.stage == "source" and not isinstance(s, Imputer)
        ]
        self.columns_ = tuple(
            column.without_rows()
            for column in describe_columns(frame)
            if _is_read(column, frame[column.name], readers)
        )
        data = _with_outcome(self._encode(frame), y)
        fitted = []
        for step in self._chain():
            step, data = step.fit_transform(data, derive_seed(self.seed, step.name))
            fitted.append(step)
            if faults := data.spell_faults():
                raise CircumflexError(
                    f"Some rows cannot be preprocessed: {faults}. Add an imputer, such as "
                    "'medianImpute', for missing values, and correct any others."
                )
        self.steps_ = fitted
        result = self._table(frame, data)
        self.names_out_ = list(result.columns)
        return result

    def transform(self, X: Any) -> pd.DataFrame:
        """Columns match by name and keep their order of training. Others follow."""
        check_is_fitted(self, "steps_")
        frame = self._new_rows(X)
        # A text column, such as the outcome, need not be there unless a step reads it.
        absent = [c.name for c in self.columns_ if not c.is_numeric and c.name not in frame]
        data = self._encode(frame.reindex(columns=[*frame.columns, *absent]))
        for step in self.steps_:
            data = step.transform(data)
        if faults := data.spell_faults():
            message = f"Some rows could not be transformed in full: {faults}."
            warnings.warn(message, CircumflexWarning, stacklevel=3)
        table = self._table(frame, data, absent)
        output = vars(self).get("_sklearn_output_config", {}).get("transform")
        if (output or get_config()["transform_output"]) != "default":
            # set_output names the columns by position, so they must be just those of training.
            require_columns(table, self.names_out_)
            return table[self.names_out_]
        learned = pd.Index(self.names_out_).intersection(table.columns, sort=False)
        return table[learned.union(table.columns, sort=False)]

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        check_is_fitted(self, "steps_")
        return np.array(self.names_out_, dtype=object)

    def _chain(self) -> list[Step]:
        steps = self.unfitted_steps()
        chain = [*column_check(steps), Guard(allow_missing=True)]
        chain += [*(step for step in steps if step.stage == "source"), _DatesAside()]
        for step in (step for step in steps if step.stage == "design"):
            if not step.keeps_sparse:
                chain.append(Densify())
            if step.mixes_columns:
                chain.append(MissingGuard(step.only))
            chain.append(step)
        return chain

    def _encode(self, frame: pd.DataFrame) -> Dataset:
        data = encode(frame, self.columns_)
        # As categories, booleans are left alone by the numeric steps.
        columns = [
            replace(c, kind="category", levels=(False, True)) if c.kind == "boolean" else c
            for c in data.columns
        ]
        return data.with_x(data.x, columns)

    def _table(self, frame: pd.DataFrame, data: Dataset, absent: Any = ()) -> pd.DataFrame:
        """The columns of `frame` that remain, in their order, and then the new ones."""
        given = {column.name: column for column in self.columns_}
        imputes = any(isinstance(step, Imputer) for step in self.steps_)
        made: dict[str, Any] = {}
        for values, column in zip(_by_column(data), data.columns, strict=True):
            if column.name in absent:
                continue
            source = given.get(column.name)
            if column.kind == "text":
                made[column.name] = frame[column.name].array
            elif source is None or (column.is_category and _relabelled(source, column)):
                made[column.name] = decode_column(values, column) if column.is_category else values
                if data.is_sparse and source is None and column.is_numeric:
                    made[column.name] = pd.arrays.SparseArray(values, fill_value=0.0)
            elif column.is_category:
                original = frame[column.name]
                made[column.name] = _filled(original, values, column) if imputes else original.array
            else:
                original = frame[column.name]
                plain = isinstance(original.dtype, np.dtype) and original.dtype.kind in "iu"
                made[column.name] = (
                    original.array if plain and (original == values).all() else values
                )
        passing = {name: frame[name].array for name in frame.columns if name not in given}
        order = [name for name in frame.columns if name in made or name in passing]
        return pd.DataFrame(dict.fromkeys(order) | passing | made, index=frame.index)

    def __str__(self) -> str:
        if not hasattr(self, "steps_"):
            return repr(self)
        lines = [f"  {step.name}: {step.describe()}" for step in self.steps_ if step.describe()]
        return "\n".join(["Preprocessing", *lines])

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        options = "".join(f", {name}={value!r}" for name, value in self._options.items())
        return f"Preprocess({self.steps!r}{options})"


class _DatesAside(Step):
    """Makes dates look like text, so that the numeric steps leave them alone."""

    def transform(self, data: Dataset) -> Dataset:
        columns = [replace(c, kind="text") if c.kind == "date" else c for c in data.columns]
        return data.with_x(data.x, columns)


def _is_read(column: Column, values: pd.Series, readers: list[ColumnStep]) -> bool:
    """Dates, free text and identifiers pass through, unless a step is for them."""
    if column.kind == "text" or column.kind == "date":
        return any(step.covers(column) for step in readers)
    if column.levels and is_identifier(values):
        return any(step.covers(column) and not isinstance(step, CategoryStep) for step in readers)
    return True


def _relabelled(source: Column, column: Column) -> bool:
    return source.is_category and source.levels != column.levels


def _by_column(data: Dataset) -> Iterable[Floats]:
    if not data.is_sparse:
        return list(data.x.T)
    columns = data.x.T.tocsr()  # type: ignore[attr-defined]
    return (columns[[position]].toarray()[0] for position in range(data.n_columns))


def _our_spelling(options: dict[str, Any]) -> dict[str, Any]:
    """Two of caret's options go by other names here."""
    options = dict(options)
    if "pca_comp" in options:
        options["pca__n_comp"] = options.pop("pca_comp")
    if "range_bounds" in options:
        options["lower"], options["upper"] = options.pop("range_bounds")
    return options


def _takers(steps: list[ColumnStep], name: str) -> dict[int, str]:
    """The steps that have the option `name`, by position, with their own spelling of it."""
    spellings: dict[str, dict[int, str]] = {}
    for at, step in enumerate(steps):
        for option in (parameter.name for parameter in step.options()):
            bare = [] if isinstance(step, ForeignStep) else [option]
            for spelling in (*bare, f"{step.name}__{option}"):
                spellings.setdefault(spelling, {})[at] = option
    return spellings[match_name("option", name.replace(".", "__"), spellings, "for these steps")]


def _with_outcome(data: Dataset, y: Any) -> Dataset:
    if y is None:
        return data
    values = as_series(as_array_like(y), "y")
    if len(values) != len(data):
        raise CircumflexError(
            f"X has {len(data):,} rows and y has {len(values):,}. Make them equal."
        )
    column = describe_column(values)
    numbers = encode_column(values, column)
    if not column.levels:
        return replace(data, y=numbers)
    return replace(data, y=numbers.astype(np.int64), outcome=Classes(classes=column.levels))


def _filled(original: pd.Series, codes: Floats, column: Column) -> Any:
    """The column in its own type, with the imputer's labels. Cells that it skipped are kept."""
    labels = pd.Series(decode_column(codes, column), index=original.index)
    filled = labels.astype(object).where(~np.isnan(codes), original.astype(object))
    if isinstance(original.dtype, pd.CategoricalDtype):
        levels = original.cat.categories.union(labels.cat.categories, sort=False)
        return filled.astype(pd.CategoricalDtype(levels, original.cat.ordered)).array
    return filled.infer_objects().array


class DummyVars(_TableTransformer):
    """Turns categories into indicator columns, and works out a formula's other terms.

    Each level gets a column, unless `full_rank` leaves out the first. A missing or unseen level
    gives missing indicators, never the zeros of the reference level.

    >>> import circumflex as cx
    >>> list(cx.DummyVars("~ Species").fit_transform(cx.load_dataset("iris")))
    ['Speciessetosa', 'Speciesversicolor', 'Speciesvirginica']
    """

    def __init__(self, formula: str = "~ .", *, full_rank: bool = False) -> None:
        self.formula, self.full_rank = formula, full_rank

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the levels, and the knots or scales of any such terms."""
        frame = as_frame(checked_rows(self, X))
        formula = read_formula(self.formula, list(frame.columns))
        data = encode(frame[formula.sources])
        step = replace(formula.step(data), offsets=(), full_rank=self.full_rank, unseen="missing")
        self.design_, _ = step.fit_transform(data, 0)
        self.columns_ = tuple(column.without_rows() for column in data.columns)
        self.feature_names_in_ = np.array(frame.columns, dtype=object)
        self.n_features_in_ = frame.shape[1]
        return self

    def transform(self, X: Any) -> pd.DataFrame:
        """The design matrix, with the index of `X`."""
        check_is_fitted(self)
        frame = self._new_rows(X)
        data = self.design_.transform(encode(frame, self.columns_))
        if troubles := spell_causes(counted(data.remarks | data.faults)):
            warnings.warn(f"Some cells are left missing: {troubles}.", CircumflexWarning, 3)
        return pd.DataFrame(data.x, index=frame.index, columns=data.names)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        check_is_fitted(self)
        return np.array([column.name for column in self.design_.columns_], dtype=object)


def model_matrix(formula: str, data: Any) -> pd.DataFrame:
    """The full-rank design matrix of a formula, with its intercept, as R's `model.matrix` gives.

    No row is dropped: a missing cell stays missing.

    >>> import circumflex as cx
    >>> list(cx.model_matrix("mpg ~ log(wt) + factor(cyl)", cx.load_dataset("mtcars")))
    ['(Intercept)', 'log(wt)', 'factor(cyl)6', 'factor(cyl)8']
    """
    indicators = DummyVars(formula, full_rank=True)
    matrix = indicators.fit_transform(data)
    if indicators.design_.intercept:
        matrix.insert(0, "(Intercept)", 1.0)
    return matrix

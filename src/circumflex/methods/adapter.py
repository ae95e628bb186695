"""Any scikit-learn estimator or pipeline as a method, fitted to the columns that it wants."""

from __future__ import annotations

import inspect
import re
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from sklearn import model_selection
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.utils import get_tags

from circumflex.core.arrays import Floats, Ints
from circumflex.core.dataset import Column, Dataset
from circumflex.core.errors import CircumflexError, keyword, listing
from circumflex.core.estimators import (
    ForeignModel,
    Input,
    first_to_see,
    fresh_copy,
    input_of,
    is_a,
    last_step,
    library_of,
    parts_of,
    parts_that_split,
    seed_unseeded,
    takes_weights,
)
from circumflex.core.method import CLASSIFICATION, REGRESSION, Method, Parameter, Params
from circumflex.core.model import FitOptions, Model, Prediction
from circumflex.core.outcome import Task
from circumflex.core.running import note
from circumflex.core.state import storable
from circumflex.formula.design import Design
from circumflex.formula.formula import Formula
from circumflex.formula.variables import Typicality
from circumflex.resampling.drawing import inner_split
from circumflex.tables.column_types import level_key
from circumflex.tables.encoding import decode

#: What the estimator is given. "own" is the user's table, and "table" the same with numbers for
#: dates and booleans. "text" is one column. "native" has the categories that a booster takes.
#: "indicators" is the design matrix, made here from the user's columns.
Form = Literal["array", "own", "table", "text", "native", "indicators"]

_FOLDS = {"KFold", "StratifiedKFold", "GroupKFold", "StratifiedGroupKFold"}
_DEFAULT_FOLDS = 5
_NOT_IN_NAMES = re.compile(r'[][{}":,<]')
_FORMS: dict[Input, tuple[Form, ...]] = {
    "numbers": ("array",),
    "categories": ("own", "table"),
    "table": ("own", "table"),
    "text": ("text",),
    "unknown": ("own", "indicators"),
}
_LINEAR = {"LinearSVC", "LinearSVR", "LinearDiscriminantAnalysis", "PLSRegression"}
_RESCALERS = {
    "StandardScaler",
    "MinMaxScaler",
    "MaxAbsScaler",
    "RobustScaler",
    "PCA",
    "TruncatedSVD",
}
_WRAPPERS = {"Pipeline", "BaseSearchCV", "SelectorMixin", "SimpleImputer"}


@storable("estimator_method")
class EstimatorMethod(Method):
    """A user's estimator or pipeline. It has the estimator's parameters, and no default grid."""

    def __init__(self, estimator: Any) -> None:
        _require_estimator(estimator)
        self.estimator = fresh_copy(estimator)
        last, parts = last_step(self.estimator)[1], parts_of(self.estimator)
        self.name = self.label = type(last).__name__
        self.tasks = _tasks(last)
        self.probabilities = hasattr(self.estimator, "predict_proba")
        self.likeliest_class_wins = False
        self.weights = takes_weights(self.estimator)
        self.categories = self.own_columns = _forms(self.estimator) != ("array",)
        self.missing_values = _takes_missing_values(last) or any(map(_imputes, parts[1:]))
        self.additive = all(_is_linear(p) or is_a(p, _RESCALERS | _WRAPPERS) for p in parts)
        self.sparse = not self.own_columns and _takes_sparse(self.estimator)
        self.text_as = "words" if self.sparse and self.additive else "components"

    @property
    def parameters(self) -> tuple[Parameter, ...]:  # type: ignore[override]
        # CatBoost lists only the parameters that were set, so its signature counts as well.
        signature = inspect.signature(type(self.estimator)).parameters.values()
        named = [p.name for p in signature if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        names = [*self.estimator.get_params(), *named]
        return tuple(Parameter(name) for name in dict.fromkeys(names))

    def complete(self, params: Params) -> Params:
        return dict(params)

    def build(self, params: Params, task: Task) -> Any:
        return fresh_copy(self.estimator).set_params(**clone(params, safe=False))

    def fit(self, data: Dataset, params: Params, options: FitOptions) -> Model:
        estimator = self.build(params, data.outcome.task)
        # XGBoost takes no labels but 0, 1, 2 and so on.
        ranks = any(library_of(part) == "xgboost" for part in parts_of(estimator))
        forms = _forms(self.estimator) if self.categories else ("array",)
        model = EstimatorModel(estimator, labels="ranks" if ranks else "own", forms=forms)
        return model.fit_dataset(data, options)


@storable("estimator_model")
@dataclass
class EstimatorModel(ForeignModel):
    """A user's estimator. It is given the first of the `forms` on which its fit succeeds.

    By column, `held_` has the codes of the levels that it was trained on, and `typical_` the one
    that stands in for a level that it refuses.
    """

    forms: tuple[Form, ...] = ("array",)

    form_: Form = field(init=False, repr=False)
    held_: dict[int, Ints] = field(init=False, repr=False)
    typical_: dict[int, int] = field(init=False, repr=False)
    design_: Design | None = field(init=False, repr=False)

    def fit_dataset(self, data: Dataset, options: FitOptions) -> Self:
        seed_unseeded(self.estimator, options.seed)
        unfitted, errors = self.estimator, []
        for form in self._forms_for(data):
            self.estimator = fresh_copy(unfitted) if len(self.forms) > 1 else unfitted
            try:
                self._learn_columns(data, form)
                self._fit_keeping_units_whole(data, options.seed)
            except (
                ValueError,
                TypeError,
                LookupError,
                AttributeError,
                pd.errors.InvalidIndexError,
            ) as error:
                errors.append(error)
            else:
                return self
        raise errors[0]

    def predict_dataset(self, data: Dataset) -> Prediction:
        try:
            return super().predict_dataset(data)
        except ValueError:
            if not (unknown := self._unknown_cells(data)):
                raise
        # An encoder may refuse new levels in some columns only. The others stay untouched.
        refused = [
            at
            for at in unknown
            if self._refuses(self._with_typical_levels(data, unknown, unknown.keys() - {at}))
        ]
        return super().predict_dataset(self._with_typical_levels(data, unknown, refused))

    def importance(self) -> Floats | None:
        return None if self.form_ == "indicators" else super().importance()

    def _forms_for(self, data: Dataset) -> tuple[Form, ...]:
        if data.is_sparse:
            return ("array",)
        if self.forms == ("native",) and all(column.is_numeric for column in data.columns):
            # Names matter only to a booster that was told of columns by them.
            given = (part.get_params().values() for part in first_to_see(self.estimator))
            named = any(isinstance(each, list | dict) for values in given for each in values)
            return self.forms if named else ("array",)
        if not any(c.kind in ("date", "boolean") or c.held_as == "duration" for c in data.columns):
            return tuple(form for form in self.forms if form != "table")
        return self.forms

    def _learn_columns(self, data: Dataset, form: Form) -> None:
        self.form_, self.held_, self.typical_, self.design_ = form, {}, {}, None
        self.inputs = "table" if form == "table" else "array"
        if form == "indicators":
            self.design_ = Formula.of_columns(data.names).step(data)
            self.design_.learn(_as_sources(data), 0)
            return
        if form == "native" and (texts := [c.name for c in data.columns if c.kind == "text"]):
            note(
                f"Left out, as free text: {listing(texts)}. Use it with "
                f"{keyword('preprocess', 'tfidf')}."
            )
        # scikit-learn's booster has a bin for each level. The rarest beyond those count as missing.
        bins = (p.max_bins for p in first_to_see(self.estimator) if _is_histogram_booster(p))
        most, typicality = min(bins, default=None), Typicality(data)
        for position, column in enumerate(data.columns):
            if column.is_category:
                codes = data.x[:, position]
                counts = np.bincount(codes[codes >= 0].astype(np.intp))
                commonest = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
                self.held_[position] = np.sort(commonest[:most])
                self.typical_[position] = typicality.most_typical(codes)

    def _fit_keeping_units_whole(self, data: Dataset, seed: int) -> None:
        """Keep groups and the copies of a row on one side of the estimator's own splits."""
        splitters, last = parts_that_split(self.estimator, len(data)), last_step(self.estimator)[1]
        keywords = self._names_of_categories(data)
        related = bool(splitters) and len(np.unique(data.units)) < len(data)
        ordered = data.kept_whole is not None or data.time is not None
        if ordered and splitters == [self.estimator] and _is_histogram_booster(last):
            self._fit_with_validation_rows(self._without_copies(data, splitters), seed)
        elif related and last in splitters and self._takes_folds(last):
            data = self._without_copies(data, [part for part in splitters if part is not last])
            own = last.cv
            last.cv = _folds(data, own, seed) or own
            try:
                self._fit(data, **keywords)
            finally:
                last.cv = own
        else:
            self._fit(self._without_copies(data, splitters), **keywords)

    def _takes_folds(self, last: Any) -> bool:
        own = getattr(last, "cv", "none")
        keeps_rows = not any(hasattr(part, "fit_resample") for part in parts_of(self.estimator))
        usual = own is None or isinstance(own, int) or type(own).__name__ in _FOLDS
        return keeps_rows and usual and not getattr(last, "store_cv_results", False)

    def _fit_with_validation_rows(self, data: Dataset, seed: int) -> None:
        size = self.estimator.validation_fraction
        share = min(size if size < 1 else size / len(data), 0.5)
        train, held = (data.take(rows) for rows in inner_split(data, share, seed))
        if data.outcome.classes:
            held = held.take(np.flatnonzero(np.isin(held.y, train.y)))
        if not len(held):
            self._fit(data)
            return
        self._learn_classes(train)
        self.estimator.set_params(early_stopping=True)
        inputs, outcome = self._inputs(held), self._outcome(held)
        self._fit(train, X_val=inputs, y_val=outcome, sample_weight_val=held.weights)

    def _names_of_categories(self, data: Dataset) -> dict[str, Any]:
        """CatBoost must be told which columns they are."""
        untold = library_of(self.estimator) == "catboost" and self.form_ == "native"
        if not untold or self.estimator.get_params().get("cat_features") is not None:
            return {}
        return {"cat_features": list(self.held_)}

    def _inputs(self, data: Dataset) -> Any:
        if self.design_ is not None:
            return self.design_.transform(_as_sources(data)).x.copy()
        if self.form_ == "own":
            return decode(data)
        if self.form_ == "native":
            return self._native(data.dense())
        if self.form_ != "text":
            return super()._inputs(data)
        if data.n_columns != 1:
            raise CircumflexError(
                f"A pipeline that starts with a vectorizer takes one column of text, and this has "
                f"{listing(data.names)}. Name that one in the formula, or use a ColumnTransformer."
            )
        return decode(data).iloc[:, 0].astype(object).fillna("")

    def _native(self, data: Dataset) -> pd.DataFrame:
        """Numbers and categories. A booster counts a level that it does not know as missing."""
        table = pd.DataFrame(data.x, columns=data.names)
        libraries = set(map(library_of, first_to_see(self.estimator)))
        for position, held in self.held_.items():
            column, codes = data.columns[position], data.x[:, position]
            if "catboost" in libraries:
                # It takes no missing category, and has its own answer for a new level.
                keys = np.array([*map(level_key, column.labels), "nan"], dtype=object)
                table[column.name] = keys[np.nan_to_num(codes, nan=-1).astype(np.intp)]
                continue
            known = np.where(np.isin(codes, held), codes, -1).astype(np.intp)
            table[column.name] = pd.Categorical.from_codes(known, list(column.levels))
        table = table.drop(columns=[c.name for c in data.columns if c.kind == "text"])
        if libraries & {"lightgbm", "xgboost"} and any(map(_NOT_IN_NAMES.search, table.columns)):
            table.columns = [
                f"{_NOT_IN_NAMES.sub('_', name)}_{at}" if _NOT_IN_NAMES.search(name) else name
                for at, name in enumerate(table.columns)
            ]
        return table

    def _unknown_cells(self, data: Dataset) -> dict[int, Any]:
        """By column, the rows whose level is missing, or one that training did not have."""
        unknown = {at: ~np.isin(data.x[:, at], held) for at, held in self.held_.items()}
        return {position: rows for position, rows in unknown.items() if rows.any()}

    def _with_typical_levels(
        self, data: Dataset, unknown: dict[int, Any], positions: Any
    ) -> Dataset:
        x, columns = data.x.copy(), list(data.columns)
        for position in positions:
            x[unknown[position], position] = self.typical_[position]
            columns[position] = columns[position].without_rows()
        return data.with_x(x, columns)

    def _refuses(self, data: Dataset) -> bool:
        try:
            self.estimator.predict(self._inputs(data))
        except ValueError:
            return True
        return False


def _forms(estimator: Any) -> tuple[Form, ...]:
    first = first_to_see(estimator)
    if all(_takes_categories(part, alone=part is estimator) for part in first):
        return ("native",)
    return _FORMS[input_of(estimator)]


def _takes_categories(part: Any, alone: bool) -> bool:
    """Whether it is a booster that splits on categories."""
    own, library = part.get_params(), library_of(part)
    if library == "catboost":
        return alone or own.get("cat_features") is not None
    if library == "xgboost":
        return bool(own.get("enable_categorical")) and own.get("booster") != "gblinear"
    histograms = _is_histogram_booster(part)
    return library == "lightgbm" or (histograms and own["categorical_features"] is not None)


def _is_linear(part: Any) -> bool:
    return type(part).__module__.startswith("sklearn.linear_model") or is_a(part, _LINEAR)


def _takes_sparse(estimator: Any) -> bool:
    """Trees and kernels take sparse input too, but are slower on it or treat zeros as missing."""
    last = last_step(estimator)[1]
    gains = _is_linear(last) or is_a(last, {"_BaseDiscreteNB"})
    return gains and bool(get_tags(estimator).input_tags.sparse)


def _require_estimator(estimator: Any) -> None:
    if isinstance(estimator, type):
        raise CircumflexError(f"Give the method as {estimator.__name__}(), with parentheses.")
    if not all(hasattr(estimator, name) for name in ("fit", "predict", "get_params")):
        raise CircumflexError(
            f"method must be a name, a Method, or a scikit-learn estimator with fit and predict, "
            f"not a {type(estimator).__name__}. list_methods() has the names."
        )


def _tasks(estimator: Any) -> Any:
    if hasattr(estimator, "__sklearn_tags__"):
        if is_classifier(estimator):
            many = get_tags(estimator).classifier_tags.multi_class
            return CLASSIFICATION if many else CLASSIFICATION[:1]
        if is_regressor(estimator):
            return REGRESSION
    return CLASSIFICATION if hasattr(estimator, "predict_proba") else CLASSIFICATION + REGRESSION


def _takes_missing_values(estimator: Any) -> bool:
    return hasattr(estimator, "__sklearn_tags__") and bool(get_tags(estimator).input_tags.allow_nan)


def _imputes(part: Any) -> bool:
    return "Impute" in type(part).__name__ or "impute" in str(getattr(part, "steps", "")).lower()


def _is_histogram_booster(part: Any) -> bool:
    return is_a(part, {"BaseHistGradientBoosting"})


def _as_sources(data: Dataset) -> Dataset:
    """The design's columns, each as its own source."""
    columns: list[Column] = [replace(column, sources=()) for column in data.columns]
    return data.with_x(data.x, columns)


def _folds(data: Dataset, own: Any, seed: int) -> list[tuple[Ints, Ints]]:
    """As many folds as `own` makes, of whole units; none if there are too few units."""
    wanted = own if isinstance(own, int) else getattr(own, "n_splits", _DEFAULT_FOLDS)
    n_folds = min(wanted, len(np.unique(data.units)))
    if n_folds < 2:
        return []
    balanced = data.outcome.classes and np.bincount(data.y).max() >= n_folds
    kind = model_selection.StratifiedGroupKFold if balanced else model_selection.GroupKFold
    return list(kind(n_folds, shuffle=True, random_state=seed).split(data.x, data.y, data.units))

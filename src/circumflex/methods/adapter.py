"""Any scikit-learn estimator or pipeline as a method."""

from __future__ import annotations

from typing import Any

from sklearn.base import clone, is_classifier, is_regressor
from sklearn.utils import get_tags

from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError
from circumflex.core.estimators import (
    Input,
    first_to_see,
    fresh_copy,
    input_of,
    is_a,
    last_step,
    library_of,
    parts_of,
)
from circumflex.core.method import CLASSIFICATION, REGRESSION, Method, Parameter, Params
from circumflex.core.model import FitOptions, Model
from circumflex.core.outcome import Task
from circumflex.core.state import storable
from circumflex.core.weighting import takes_weights
from circumflex.methods.estimator_model import EstimatorModel, Form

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
        self.missing_values = _takes_gaps(last) or any(map(_imputes, parts[1:]))
        self.additive = all(_is_linear(p) or is_a(p, _RESCALERS | _WRAPPERS) for p in parts)
        self.sparse = not self.own_columns and _takes_sparse(self.estimator)

    @property
    def parameters(self) -> tuple[Parameter, ...]:  # type: ignore[override]
        # CatBoost lists only the parameters that were set, so its signature counts as well.
        names = [*self.estimator.get_params(), *_signature(self.estimator)]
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
    histograms = is_a(part, {"BaseHistGradientBoosting"})
    return library == "lightgbm" or (histograms and own["categorical_features"] is not None)


def _is_linear(part: Any) -> bool:
    return type(part).__module__.startswith("sklearn.linear_model") or is_a(part, _LINEAR)


def _takes_sparse(estimator: Any) -> bool:
    """Trees and kernels take sparse input too, but are slower on it or treat zeros as gaps."""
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


def _takes_gaps(estimator: Any) -> bool:
    return hasattr(estimator, "__sklearn_tags__") and bool(get_tags(estimator).input_tags.allow_nan)


def _imputes(part: Any) -> bool:
    return "Impute" in type(part).__name__ or "impute" in str(getattr(part, "steps", "")).lower()


def _signature(estimator: Any) -> list[str]:
    code = getattr(type(estimator).__init__, "__code__", None)
    return list(code.co_varnames[1 : code.co_argcount + code.co_kwonlyargcount]) if code else []

"""Any scikit-learn estimator or pipeline as a method."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from sklearn.base import clone, is_classifier, is_regressor
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, TargetEncoder
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter

from circumflex.core.dataset import Dataset, Task
from circumflex.core.errors import CircumflexError
from circumflex.core.method import CLASSIFICATION, REGRESSION, Method, Parameter, Params
from circumflex.core.model import FitOptions, ForeignModel, Model
from circumflex.core.state import storable

_TAKE_TABLES = (ColumnTransformer, OneHotEncoder, OrdinalEncoder, TargetEncoder)


@storable("estimator_method")
class EstimatorMethod(Method):
    """Its parameters are the estimator's. There is no default grid, so give a `tune_grid`."""

    def __init__(self, estimator: Any) -> None:
        _require_estimator(estimator)
        self.estimator = clone(estimator)
        last = _last_step(self.estimator)[1]
        self.name = self.label = type(last).__name__
        self.tasks = _tasks(last)
        self.probabilities = hasattr(self.estimator, "predict_proba")
        self.likeliest_class_wins = False
        self.weights = has_fit_parameter(last, "sample_weight")
        parts = list(_parts(self.estimator))
        # A pipeline that picks or encodes columns itself must see them as the user does.
        self.categories = any(isinstance(part, _TAKE_TABLES) for part in parts)
        self.missing_values = _takes_gaps(last) or any(map(_imputes, parts))

    @property
    def parameters(self) -> tuple[Parameter, ...]:  # type: ignore[override]
        # CatBoost lists only the parameters that were set, so its signature counts as well.
        names = [*self.estimator.get_params(), *_signature(self.estimator)]
        return tuple(Parameter(name) for name in dict.fromkeys(names))

    def complete(self, params: Params) -> Params:
        return dict(params)

    def build(self, params: Params, task: Task) -> Any:
        return clone(self.estimator).set_params(**clone(params, safe=False))

    def fit(self, data: Dataset, params: Params, options: FitOptions) -> Model:
        estimator = self.build(params, data.outcome.task)
        prefix, last = _last_step(estimator)
        model = ForeignModel(
            estimator,
            "table" if self.categories else "array",
            # XGBoost takes no labels but 0, 1, 2 and so on.
            "ranks" if type(last).__module__.startswith("xgboost") else "own",
            f"{prefix}sample_weight",
        )
        return model.fit_dataset(data, options)


def _require_estimator(estimator: Any) -> None:
    if isinstance(estimator, type):
        raise CircumflexError(f"Give the method as {estimator.__name__}(), with parentheses.")
    if not all(hasattr(estimator, name) for name in ("fit", "predict", "get_params")):
        raise CircumflexError(
            f"method must be a name, a Method, or a scikit-learn estimator with fit and predict, "
            f"not a {type(estimator).__name__}. list_methods() has the names."
        )


def _last_step(estimator: Any) -> tuple[str, Any]:
    """The model at the end of a pipeline, and the prefix of its keywords."""
    prefix = ""
    while isinstance(estimator, Pipeline):
        name, estimator = estimator.steps[-1]
        prefix += f"{name}__"
    return prefix, estimator


def _tasks(estimator: Any) -> Any:
    if hasattr(estimator, "__sklearn_tags__"):
        if is_classifier(estimator):
            many = get_tags(estimator).classifier_tags.multi_class
            return CLASSIFICATION if many else CLASSIFICATION[:1]
        if is_regressor(estimator):
            return REGRESSION
    return CLASSIFICATION if hasattr(estimator, "predict_proba") else CLASSIFICATION + REGRESSION


def _parts(estimator: Any) -> Iterator[Any]:
    return (part for part in estimator.get_params().values() if hasattr(part, "get_params"))


def _takes_gaps(estimator: Any) -> bool:
    return hasattr(estimator, "__sklearn_tags__") and bool(get_tags(estimator).input_tags.allow_nan)


def _imputes(part: Any) -> bool:
    return "Impute" in type(part).__name__ or "impute" in str(getattr(part, "steps", "")).lower()


def _signature(estimator: Any) -> list[str]:
    code = getattr(type(estimator).__init__, "__code__", None)
    return list(code.co_varnames[1 : code.co_argcount + code.co_kwonlyargcount]) if code else []

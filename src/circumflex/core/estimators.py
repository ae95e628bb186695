"""A user's scikit-learn estimator as one of our models, and what it wants, read from its parts."""

from __future__ import annotations

import copy
import inspect
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from circumflex.core.arrays import Array, Floats, Ints
from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError
from circumflex.core.model import FitOptions, Model, Prediction
from circumflex.core.state import MaybeAbsent, storable


@storable("foreign_model")
@dataclass
class ForeignModel(Model):
    """A scikit-learn estimator that is not ours.

    It sees an array, or a table with names and category labels, and it sees the classes'
    own labels, or their ranks among those present.
    """

    estimator: Any
    inputs: Literal["array", "table"] = "array"
    labels: Literal["own", "ranks"] = "own"

    codes_: MaybeAbsent[Ints] = field(init=False, repr=False)
    labels_: MaybeAbsent[Array] = field(init=False, repr=False)

    def fit_dataset(self, data: Dataset, options: FitOptions) -> Self:
        seed_unseeded(self.estimator, options.seed)
        self._fit(self._without_copies(data, parts_that_split(self.estimator, len(data))))
        return self

    def predict_dataset(self, data: Dataset) -> Prediction:
        return Prediction.concatenate([self._predict(rows) for rows in data.in_blocks()])

    def _predict(self, data: Dataset) -> Prediction:
        values = np.ravel(self.estimator.predict(self._inputs(data)))
        if not hasattr(self, "codes_"):
            return Prediction(values.astype(np.float64))
        if not hasattr(self.estimator, "predict_proba"):
            return Prediction(self._codes(values))
        probabilities = np.zeros((len(data), data.outcome.n_classes))
        shares = self.estimator.predict_proba(self._inputs(data))
        probabilities[:, self._codes(self.estimator.classes_)] = shares
        return Prediction(self._codes(values), probabilities)

    def for_user(self) -> Any:
        return self.estimator

    def importance(self) -> Floats | None:
        own = getattr(self.estimator, "feature_importances_", None)
        return None if own is None else np.asarray(own, dtype=np.float64)

    def _without_copies(self, data: Dataset, splitters: list[Any]) -> Dataset:
        """Where some parts would split the copies of a row, one row with the weight of them all."""
        distinct, copies = data.distinct() if splitters else (data, None)
        if copies is None or len(distinct) == len(data):
            return data
        for part in splitters:
            if getattr(part, "early_stopping", None) == "auto":
                # It goes by the number of rows, which is about to fall.
                part.set_params(early_stopping=True)
        if not takes_weights(self.estimator):
            return distinct
        return replace(distinct, weights=distinct.weights_or_ones * copies)

    def _learn_classes(self, data: Dataset) -> None:
        if data.outcome.classes:
            self.codes_ = np.unique(data.y)
            own = self.labels == "own" and not isinstance(data.outcome.classes[0], float)
            self.labels_ = data.outcome.labels(self.codes_) if own else np.arange(len(self.codes_))

    def _fit(self, data: Dataset, **keywords: Any) -> None:
        self._learn_classes(data)
        if data.weights is None:
            self.estimator.fit(self._inputs(data), self._outcome(data), **keywords)
            return
        from sklearn import config_context

        if (route := route_weights(self.estimator)) is None:
            raise CircumflexError(f"{type(self.estimator).__name__} takes no weights.")
        with config_context(enable_metadata_routing=route.routed):
            keywords[route.keyword] = data.weights
            self.estimator.fit(self._inputs(data), self._outcome(data), **keywords)

    def _outcome(self, data: Dataset) -> Array:
        return self.labels_[self.codes_.searchsorted(data.y)] if data.outcome.classes else data.y

    def _codes(self, labels: Any) -> Any:
        # By their text, because some libraries answer True with "True".
        position = {str(label): code for label, code in zip(self.labels_, self.codes_, strict=True)}
        distinct, inverse = np.unique(labels, return_inverse=True)
        return np.array([position[str(label)] for label in distinct], dtype=np.int64)[inverse]

    def _inputs(self, data: Dataset) -> Any:
        if self.inputs == "array":
            # A copy, because estimators with copy=False write to their input.
            return data.x.copy()
        table = pd.DataFrame(data.x, columns=data.names)
        for position, column in enumerate(data.columns):
            if not column.is_numeric:
                codes = np.nan_to_num(data.x[:, position], nan=-1).astype(np.intp)
                table[column.name] = pd.Categorical.from_codes(codes, list(column.labels))
        return table


#: What it must be given. For "unknown", code of the user's own sees the input first.
Input = Literal["numbers", "categories", "text", "table", "unknown"]

_ENCODERS = {"OneHotEncoder", "OrdinalEncoder", "TargetEncoder"}
_VECTORIZERS = {"CountVectorizer", "HashingVectorizer"}
_LIBRARIES = ("sklearn", "imblearn", "lightgbm", "xgboost", "catboost")
# From this many rows on, early_stopping="auto" means True.
_AUTO_STOPPING_ROWS = 10_001
_WEIGHT = "sample_weight"
# The base class of votes and stacks.
_OF_MIXED_MODELS = "_BaseHeterogeneousEnsemble"
# These turn the input into numbers before their models see it.
_CONVERT_FIRST = {"SelectorMixin", "BaseEnsemble", "_BaseImputer"}
# These hand their keywords to what they wrap, even without metadata routing.
_HAND_ON = {"BaseSearchCV", "TransformedTargetRegressor", "RFE", _OF_MIXED_MODELS}


def library_of(part: Any) -> str:
    return type(part).__module__.partition(".")[0]


def is_a(part: Any, names: set[str]) -> bool:
    """By the names of its classes, so that asking imports nothing."""
    return any(cls.__name__ in names for cls in type(part).__mro__)


def parts_of(estimator: Any) -> list[Any]:
    """The estimator, and every estimator and transformer within it."""
    within = (each for each in estimator.get_params().values() if not isinstance(each, type))
    return [estimator, *(each for each in within if hasattr(each, "get_params"))]


def wrapped_by(estimator: Any) -> list[Any]:
    """The models of a meta-estimator, such as a search or a vote."""
    members = [pair[1] for pair in getattr(estimator, "estimators", None) or ()]
    members += [getattr(estimator, name, None) for name in ("estimator", "regressor")]
    return [each for each in members if hasattr(each, "get_params")]


def first_to_see(estimator: Any) -> list[Any]:
    """The parts that get the input as it is given."""
    if is_a(estimator, {"Pipeline"}):
        inner = [step for _, step in estimator.steps if hasattr(step, "get_params")][:1]
    elif is_a(estimator, {"FeatureUnion"}):
        inner = [step for _, step in estimator.transformer_list if hasattr(step, "get_params")]
    elif is_a(estimator, _CONVERT_FIRST) and not is_a(estimator, {_OF_MIXED_MODELS}):
        inner = []
    else:
        inner = wrapped_by(estimator)
    return [part for each in inner for part in first_to_see(each)] or [estimator]


def last_step(estimator: Any) -> tuple[str, Any]:
    """The model at the end of a pipeline, and the prefix of its keywords."""
    prefix = ""
    while is_a(estimator, {"Pipeline"}):
        name, estimator = estimator.steps[-1]
        prefix += f"{name}__"
    return prefix, estimator


def input_of(estimator: Any) -> Input:
    first = first_to_see(estimator)
    if all(is_a(part, _VECTORIZERS) for part in first):
        return "text"
    if all(is_a(part, _ENCODERS) for part in first):
        return "categories"
    if any(is_a(p, {"ColumnTransformer", *_ENCODERS, *_VECTORIZERS}) for p in parts_of(estimator)):
        return "table"
    foreign = any(hasattr(p, "transform") and library_of(p) not in _LIBRARIES for p in first)
    is_function = any(is_a(part, {"FunctionTransformer"}) for part in first)
    return "unknown" if foreign or is_function else "numbers"


def fresh_copy(estimator: Any) -> Any:
    """An unfitted copy."""
    from sklearn.base import clone  # Loaded only by those who bring an estimator.

    if library_of(estimator) == "catboost":
        # It copies a list such as cat_features, which clone() takes for a fault.
        return type(estimator)(**copy.deepcopy(estimator.get_params()))
    return clone(estimator)


def add_new_parameters(loaded: Any) -> None:
    """Give the estimators in `loaded` the default of each parameter that is newer than they are.

    Without it, one from an older scikit-learn can be neither printed nor fitted again.
    """
    from sklearn.base import BaseEstimator

    waiting, seen = [loaded], set()
    while waiting:
        if id(part := waiting.pop()) in seen:
            continue
        seen.add(id(part))
        if isinstance(part, BaseEstimator):
            if library_of(part) == "sklearn":
                for name, parameter in inspect.signature(type(part)).parameters.items():
                    if parameter.default is not parameter.empty:
                        vars(part).setdefault(name, parameter.default)
            waiting += vars(part).values()
        elif isinstance(part, list | tuple | dict):
            waiting += part.values() if isinstance(part, dict) else part


def seed_unseeded(estimator: Any, seed: int) -> None:
    unseeded = {
        name: seed
        for name, value in estimator.get_params().items()
        if name.rpartition("__")[2] == "random_state" and value is None
    }
    if unseeded:
        estimator.set_params(**unseeded)


def parts_that_split(estimator: Any, n_rows: int) -> list[Any]:
    """The parts that hold some of their training rows out, to stop, tune or calibrate."""

    def splits(own: dict[str, Any]) -> bool:
        if "cv" in own:
            return not (isinstance(own["cv"], str) and own["cv"] == "prefit")
        if "validation_fraction" not in own:
            return own.get("probability") is True
        stops = own.get("early_stopping", own.get("n_iter_no_change"))
        stops = n_rows >= _AUTO_STOPPING_ROWS if stops == "auto" else stops
        return bool(stops) and own["validation_fraction"] is not None

    return [part for part in parts_of(estimator) if splits(part.get_params(deep=False))]


@dataclass(frozen=True)
class WeightRoute:
    """The `keyword` of `fit`, and whether metadata routing must be on for it, or off."""

    keyword: str
    routed: bool


def route_weights(estimator: Any) -> WeightRoute | None:
    """How weights reach it, or None if they cannot. This may set requests, so give it a copy."""
    from sklearn import config_context, get_config

    settings = get_config()
    # From 1.10, a scaler requests weights by itself. That is no sign that the user routes them.
    only_the_users = dict.fromkeys(settings.keys() & {"enable_metadata_auto_requests"}, False)
    with config_context(**only_the_users):
        if settings["enable_metadata_routing"] and _has_parts(estimator) and _asks(estimator):
            return WeightRoute(_WEIGHT, routed=True)
    if keyword := _keyword(estimator):
        return WeightRoute(keyword, routed=False)
    with config_context(enable_metadata_routing=True):
        last = last_step(estimator)[1]
        if not wrapped_by(last) or not all(map(takes_weights, wrapped_by(last))):
            return None
        for part in parts_of(estimator):
            for method in ("fit", "partial_fit", "score"):
                request = getattr(part, f"set_{method}_request", None)
                if request and _names_weights(part, method):
                    request(sample_weight=not hasattr(part, "transform") or part is last)
        return WeightRoute(_WEIGHT, routed=True) if _asks(estimator) else None


def takes_weights(estimator: Any) -> bool:
    return route_weights(fresh_copy(estimator)) is not None


def _has_parts(estimator: Any) -> bool:
    return len(parts_of(estimator)) > 1


def _asks(estimator: Any) -> bool:
    """Whether some part has requested the weights."""
    from sklearn.utils.metadata_routing import get_routing_for_object

    try:
        return bool(get_routing_for_object(estimator).consumes("fit", [_WEIGHT]))
    except NotImplementedError:
        return False


def _keyword(estimator: Any) -> str | None:
    prefix, last = last_step(estimator)
    members = wrapped_by(last)
    if not is_a(last, _HAND_ON) or is_a(last, {"RFECV"}) or not members:
        takes = _names_weights(last, "fit") or is_a(last, {"TransformedTargetRegressor"})
        return prefix + _WEIGHT if takes else None
    inner = {_keyword(member) for member in members}
    if None in inner or (is_a(last, {_OF_MIXED_MODELS}) and inner != {_WEIGHT}):
        return None
    return f"{prefix}{inner.pop()}"


def _names_weights(part: Any, method: str) -> bool:
    return hasattr(part, method) and _WEIGHT in inspect.signature(getattr(part, method)).parameters

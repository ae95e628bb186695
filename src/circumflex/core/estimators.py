"""What a user's scikit-learn estimator or transformer wants, read from the parts that it has."""

from __future__ import annotations

import copy
import inspect
from dataclasses import dataclass
from typing import Any, Literal

#: What it must be given. For "unknown", code of the user's own sees the input first.
Input = Literal["numbers", "categories", "text", "table", "unknown"]

_ENCODERS = {"OneHotEncoder", "OrdinalEncoder", "TargetEncoder"}
_VECTORIZERS = {"CountVectorizer", "HashingVectorizer"}
_LIBRARIES = ("sklearn", "imblearn", "lightgbm", "xgboost", "catboost")
# From this many rows on, early_stopping="auto" means True.
_AUTO_STOPPING_ROWS = 10_001
_WEIGHT = "sample_weight"
# These hand their keywords to what they wrap, even without metadata routing.
_HAND_ON = {"BaseSearchCV", "TransformedTargetRegressor", "RFE", "_BaseHeterogeneousEnsemble"}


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
    elif is_a(estimator, {"SelectorMixin", "BaseEnsemble", "_BaseImputer"}) and not is_a(
        estimator, {"_BaseHeterogeneousEnsemble"}
    ):
        # These turn the input into numbers before their models see it.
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
    transformers = [part for part in first if hasattr(part, "transform")]
    foreign = any(library_of(part) not in _LIBRARIES for part in transformers)
    return (
        "unknown" if foreign or any(is_a(p, {"FunctionTransformer"}) for p in first) else "numbers"
    )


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
    if None in inner or (is_a(last, {"_BaseHeterogeneousEnsemble"}) and inner != {_WEIGHT}):
        return None
    return f"{prefix}{inner.pop()}"


def _names_weights(part: Any, method: str) -> bool:
    return hasattr(part, method) and _WEIGHT in inspect.signature(getattr(part, method)).parameters

"""The way by which rows' weights reach a scikit-learn estimator, with or without routing."""

from __future__ import annotations

import inspect
from dataclasses import dataclass
from typing import Any

from circumflex.core.estimators import fresh_copy, is_a, last_step, parts_of, wrapped_by

_WEIGHT = "sample_weight"
# These hand their keywords to what they wrap, even without metadata routing.
_HAND_ON = {"BaseSearchCV", "TransformedTargetRegressor", "RFE", "_BaseHeterogeneousEnsemble"}


@dataclass(frozen=True)
class WeightRoute:
    """The `keyword` of `fit`, and whether metadata routing must be on for it, or off."""

    keyword: str
    routed: bool


def route_weights(estimator: Any) -> WeightRoute | None:
    """None where it takes no weights. This may set requests, so give it a copy."""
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

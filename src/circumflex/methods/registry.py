"""Finding a method by its name. A method's module is imported only when it is asked for."""

from __future__ import annotations

import functools
from collections.abc import Collection
from importlib.metadata import EntryPoint, entry_points
from typing import Any

import pandas as pd

from circumflex.core.errors import CircumflexError, fold_name, unknown
from circumflex.core.method import Method

ENTRY_POINT_GROUP = "circumflex.methods"

BUILT_IN = {
    "null": "linear:Null",
    "lm": "linear:Lm",
    "glm": "linear:Glm",
    "polr": "linear:Polr",
    "rq": "linear:Rq",
    "glm.nb": "linear:GlmNb",
    "glmnet": "penalised:Glmnet",
    "multinom": "penalised:Multinom",
    "ridge": "penalised:Ridge",
    "lasso": "penalised:Lasso",
    "enet": "penalised:Enet",
    "rlm": "linear:Rlm",
    "bayesglm": "linear:Bayesglm",
    "lmStepAIC": "stepwise:LmStepAic",
    "glmStepAIC": "stepwise:GlmStepAic",
    "leapForward": "stepwise:LeapForward",
    "leapBackward": "stepwise:LeapBackward",
    "pcr": "penalised:Pcr",
    "pls": "penalised:Pls",
    "lda": "discriminant:Lda",
    "qda": "discriminant:Qda",
    "naive_bayes": "discriminant:NaiveBayes",
    "pam": "discriminant:Pam",
    "knn": "neighbours:Knn",
    "svmLinear": "svm:SvmLinear",
    "svmRadial": "svm:SvmRadial",
    "svmPoly": "svm:SvmPoly",
    "nnet": "neural:Nnet",
    "avNNet": "neural:AvNnet",
    "gam": "smoothers:Gam",
    "earth": "splines:Earth",
    "fda": "splines:Fda",
    "rpart": "trees:Rpart",
    "rpart2": "trees:Rpart2",
    "C5.0": "trees:C50",
    "cubist": "trees:Cubist",
    "cforest": "forests:Cforest",
    "ctree": "trees:Ctree",
    "rf": "forests:Rf",
    "ranger": "forests:Ranger",
    "gbm": "boosting:Gbm",
    "lightgbm": "boosting:Lightgbm",
    "xgbTree": "boosting:XgbTree",
    "catboost": "boosting:Catboost",
    "treebag": "bagging:Treebag",
    "bagEarth": "bagging:BagEarth",
    "bagFDA": "bagging:BagFda",
    "coxph": "linear:Coxph",
    "survreg": "linear:Survreg",
    "loess": "smoothers:LoessMethod",
    "locpoly": "smoothers:Locpoly",
    "ksmooth": "smoothers:Ksmooth",
}
#: The methods that are made for one kind of outcome, and that `compare` and `auto` try for it.
SPECIALISTS = {"survival": ["coxph", "survreg"], "ordered classes": ["polr"], "quantiles": ["rq"]}
#: Other names for the same model.
ALIASES = {
    "nb": "naive_bayes",
    "mars": "earth",
    "lars": "lasso",
    "kernelpls": "pls",
    "widekernelpls": "pls",
    "parRF": "rf",
    "svmRadialCost": "svmRadial",
}
#: caret's names for one of our methods with another default grid, or for fewer tasks.
VARIANTS = {
    "simpls": "penalised:Simpls",
    "svmLinear2": "variants:SvmLinear2",
    "gcvEarth": "variants:GcvEarth",
    "bagEarthGCV": "variants:BagEarthGcv",
    "bagFDAGCV": "variants:BagFdaGcv",
}

_registered: dict[str, Method] = {}


def register_method(method: Method | type[Method]) -> None:
    """Make a method of your own known by its name, to `train`, `compare` and `list_methods`.

    It wins over a built-in method of the same name.

    >>> import circumflex as cx
    >>> from sklearn.linear_model import HuberRegressor
    >>> class Huber(cx.Method):
    ...     name, tasks = "huber", ("regression",)
    ...     def build(self, params, task):
    ...         return HuberRegressor()
    >>> cx.register_method(Huber)
    >>> "huber" in cx.list_methods().index
    True
    """
    instance = _instance(method)
    if not instance.name:
        raise CircumflexError(f"{type(instance).__name__} has no name. Set its `name` attribute.")
    _registered[instance.name] = instance


def method_names() -> list[str]:
    own = list(dict.fromkeys([*_registered, *_plug_ins()]))
    taken = set(map(fold_name, own))
    return [*(name for name in BUILT_IN if fold_name(name) not in taken), *own]


def is_built_in(name: str) -> bool:
    return name in BUILT_IN or name in VARIANTS


def built_in_method(name: str) -> Method:
    """Our method of exactly that name, whatever the user has registered."""
    path = BUILT_IN.get(name) or VARIANTS[name]
    return _instance(EntryPoint(name, f"circumflex.methods.{path}", "").load())


def own_method(name: str) -> Method | None:
    """The user's registered method of that name, or else a plug-in's."""
    if found := _spelled(name, _registered):
        return _registered[found]
    found = _spelled(name, _plug_ins())
    return _instance(_plug_ins()[found].load()) if found else None


def get_method(method: Any) -> Method:
    """The method that a name, a `Method` or a scikit-learn estimator stands for."""
    if isinstance(method, str):
        return _named(method)
    if isinstance(method, Method) or (isinstance(method, type) and issubclass(method, Method)):
        return _instance(method)
    from circumflex.methods.adapter import EstimatorMethod

    return EstimatorMethod(method)


def list_methods() -> pd.DataFrame:
    """Every method, with its parameters and what it can do.

    >>> import circumflex as cx
    >>> cx.list_methods().loc["knn", "parameters"]
    'k'
    """
    rows = {
        name: {
            "label": method.label or name,
            "tasks": ", ".join(method.tasks),
            "parameters": ", ".join(parameter.name for parameter in method.parameters),
            "weights": method.weights,
            "missing_values": method.missing_values,
            "categories": method.categories,
        }
        for name in method_names()
        for method in [_named(name)]
    }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("method")


def _named(name: str) -> Method:
    if method := own_method(name):
        return method
    if ours := _spelled(name, [*BUILT_IN, *ALIASES, *VARIANTS]):
        return built_in_method(ALIASES.get(ours, ours))
    from circumflex.methods.substitutes import SUBSTITUTES

    if carets := _spelled(name, SUBSTITUTES):
        raise CircumflexError(f"caret's method '{carets}' is not built in. {SUBSTITUTES[carets]}")
    raise unknown("method", name, [*method_names(), *ALIASES, *VARIANTS])


def _spelled(name: str, known: Collection[str]) -> str | None:
    """The member of `known` that `name` spells, without regard to case or underscores."""
    if name in known:
        return name
    return next((each for each in known if fold_name(each) == fold_name(name)), None)


@functools.cache
def _plug_ins() -> dict[str, EntryPoint]:
    return {point.name: point for point in entry_points(group=ENTRY_POINT_GROUP)}


def _instance(method: Any) -> Method:
    instance = method() if isinstance(method, type) else method
    if not isinstance(instance, Method):
        raise CircumflexError(f"{method!r} is not a method. Subclass circumflex.Method.")
    return instance

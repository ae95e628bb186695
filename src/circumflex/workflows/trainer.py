"""`train` as a scikit-learn estimator."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import ClassifierTags, RegressorTags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from circumflex.core.arguments import Label, MethodLike, Scheduler, Values
from circumflex.core.arrays import Array, Floats
from circumflex.core.files import PathLike
from circumflex.core.method import Params
from circumflex.core.outcome import Outcome
from circumflex.methods.registry import get_method
from circumflex.metrics.built_in import BUILT_IN, built_in_name
from circumflex.results.trained import shipped_part
from circumflex.tables.frames import aligned, as_frame
from circumflex.workflows.keywords import Control, Grid, Groups, Metrics, Steps
from circumflex.workflows.train import train

_OUTCOME = "outcome_"


@dataclass(eq=False, repr=False)
class Trainer(BaseEstimator):
    """Takes the keywords of `train`, so that nested cross-validation is `cross_val_score`.

    After `fit`, `model_` is the trained model. `formula` may give the terms, as in `"~ a * b"`.
    Until it is fitted, it counts as a classifier unless `task`, `metric` or the method says
    otherwise, so give `task="regression"` for an outcome of whole numbers.

    >>> import circumflex as cx
    >>> from sklearn.model_selection import cross_val_score
    >>> iris = cx.load_dataset("iris")
    >>> scores = cross_val_score(cx.Trainer("lda"), iris.drop(columns="Species"), iris["Species"])
    >>> round(float(scores.mean()), 2)
    0.98
    """

    method: MethodLike = "rf"
    _: KW_ONLY
    formula: str | None = None
    preprocess: Steps | None = None
    control: Control | None = None
    metric: Metrics | None = None
    tune_length: int | None = None
    tune_grid: Grid | None = None
    params: Params | None = None
    monotone: Mapping[str, int] | None = None
    weights: Values | None = None
    groups: Groups | None = None
    time: Values | None = None
    positive: Label | None = None
    task: str | type[Outcome] | None = None
    eval_times: float | Sequence[float] | None = None
    baseline: Values | None = None
    quantiles: float | Sequence[float] | None = None
    levels: Sequence[Label] | None = None
    seed: int | None = 0
    n_jobs: int | None = None
    progress: bool | None = False
    checkpoint: PathLike | None = None
    time_limit: float | None = None
    scheduler: Scheduler | None = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        keywords = self.get_params(deep=False)
        given = {"weights": sample_weight, "groups": groups}
        keywords |= {name: value for name, value in given.items() if value is not None}
        if (formula := keywords.pop("formula")) is None:
            self.model_ = train(X, y, **keywords)
        else:
            frame = as_frame(X)
            table = frame.assign(**{_OUTCOME: aligned(y, "y", frame, frame is X)})
            self.model_ = train(f"{_OUTCOME} ~ {formula.rpartition('~')[2]}", table, **keywords)
        self.n_features_in_ = as_frame(X).shape[1]
        if self.model_.classes:
            self.classes_ = np.unique(self.model_.classes)
        return self

    def predict(self, X: Any) -> Array:
        check_is_fitted(self)
        return np.asarray(self.model_.predict(self._table(X)))

    def _classifies(self) -> bool:
        if hasattr(self, "model_"):
            return self.model_.task == "classification"
        given = self.get_params(deep=False)
        named = built_in_name(given["metric"]) if isinstance(given["metric"], str) else None
        task = given["task"] or (named and BUILT_IN[named].task)
        able = get_method(given["method"]).tasks_with(given["params"] or {})
        if given["quantiles"] is not None or isinstance(task, type):
            return False
        return str(task).lower() != "regression" and able != ("regression",)

    @available_if(_classifies)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Floats:
        """The probability of each class, in the order of `classes_`."""
        check_is_fitted(self)
        shares = self.model_.predict_proba(self._table(X))
        return np.asarray(shares.reindex(columns=self.classes_))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy or R², as for any scikit-learn estimator."""
        measure = accuracy_score if self._classifies() else r2_score
        return float(measure(y, self.predict(X), sample_weight=sample_weight))

    def _table(self, X: Any) -> Any:
        return as_frame(X) if _OUTCOME in shipped_part(self.model_).schema.table_names else X

    def __sklearn_clone__(self) -> Self:
        """A Dask client is a live connection, which clones share."""
        unconnected = copy.copy(self).set_params(scheduler=None)
        cloned: Self = BaseEstimator.__sklearn_clone__(unconnected)
        cloned.scheduler = self.scheduler
        return cloned

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.input_tags.allow_nan = tags.input_tags.string = True
        if self._classifies():
            tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags()
        else:
            tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags()
        return tags

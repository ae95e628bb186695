"""`train` and `auto` as a scikit-learn estimator."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import _safe_indexing, column_or_1d

from circumflex.core.arguments import Label, MethodLike, Scheduler, Values
from circumflex.core.errors import CircumflexError, fold_name, keyword
from circumflex.core.files import PathLike
from circumflex.core.method import Method, Params
from circumflex.core.outcome import Outcome, OutcomeKind
from circumflex.formula.outcome import aligned_outcome
from circumflex.methods.registry import get_method
from circumflex.metrics.built_in import BUILT_IN, built_in_name
from circumflex.outcomes.positive import find_class, loose_key
from circumflex.preprocess.imputers import Imputer
from circumflex.preprocess.recipe import read_steps
from circumflex.results.estimator import ModelEstimator
from circumflex.results.trained import TrainedModel, shipped_part
from circumflex.tables.frames import as_frame, as_series, has_names
from circumflex.tables.protocol import as_array_like, checked_rows
from circumflex.workflows.auto import auto
from circumflex.workflows.keywords import Control, Grid, Groups, Metrics, Steps
from circumflex.workflows.train import train

_ONLY_FOR_AUTO = ("n_candidates", "methods")
_NOT_FOR_AUTO = ("preprocess", "tune_length", "tune_grid", "params")
_SAME_FOR_EITHER_CLASS = ("Accuracy", "Kappa", "ROC", "Brier", "logLoss")
#: Whole numbers are labels if there are few of them, or a fair number with several rows for each.
_FEW_LABELS, _MOST_LABELS, _ROWS_PER_LABEL = 10, 100, 5
#: Over the number of labels.
_HIGHEST_CODE = 1.2
#: Weights become copies of the rows only up to this mean.
_MOST_COPIES = 20


@dataclass(eq=False, repr=False)
class Trainer(ModelEstimator):
    """Takes the keywords of `train`, so that nested cross-validation is `cross_val_score`.

    With the method `"auto"`, it takes those of `auto`. After `fit`, `model_` is the trained model.
    `formula` may give the terms, as in `"~ a * b"`. Until it is fitted, it counts as a classifier
    unless `task`, `metric` or the method says otherwise, so give `task="regression"` for numbers.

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
    n_candidates: int | None = None
    methods: str | Sequence[MethodLike] | Mapping[str, Any] | None = None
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
        """Tune and train. `sample_weight` and `groups` take the place of the keywords."""
        for name in ("model_", "classes_", "feature_names_in_"):
            self.__dict__.pop(name, None)
        X, y = checked_rows(self, X, least_rows=2), _checked_outcome(y)
        keywords = self._keywords() | {"task": self._task_for(y)} | self._for_numbered_classes(y)
        if groups is not None:
            keywords["groups"] = groups
        if sample_weight is not None:
            keywords["weights"] = as_array_like(sample_weight)
        model = self._train(*self._with_copies_for_weights(X, y, keywords))
        self._columns = list(shipped_part(model).schema.table_names)
        if self.formula is not None:
            self._columns = list(as_frame(X).columns)
        self.model_, self.n_features_in_ = model, len(self._columns)
        if has_names(X):
            self.feature_names_in_ = np.array(self._columns, dtype=object)
        if model.classes:
            # From y, since a class whose rows have no weight is still one of scikit-learn's.
            self.classes_ = np.unique(_labels(y, model))
            known = self.classes_.tolist()
            self._places = np.array([find_class(known, label) for label in model.classes])
        return self

    @property
    def _is_auto(self) -> bool:
        return isinstance(self.method, str) and fold_name(self.method) == "auto"

    @property
    def _method(self) -> Method | None:
        return None if self._is_auto else get_method(self.method)

    @property
    def _able(self) -> tuple[OutcomeKind, ...]:
        method = self._method
        return Method.tasks if method is None else method.tasks_with(self.params or {})

    @property
    def _takes_many_classes(self) -> bool:
        return not {"many classes", "ordered classes"}.isdisjoint(self._able)

    @property
    def _first_metric(self) -> str | None:
        """The name of the one that chooses, if it is built in."""
        first = (
            next(iter(self.metric), None) if isinstance(self.metric, list | tuple) else self.metric
        )
        return built_in_name(first) if isinstance(first, str) else None

    def _keywords(self) -> dict[str, Any]:
        keywords: dict[str, Any] = self.get_params(deep=False)
        del keywords["formula"]
        for name in _NOT_FOR_AUTO if self._is_auto else _ONLY_FOR_AUTO:
            if keywords.pop(name) is not None:
                use = "one method, and auto chooses its own" if self._is_auto else "Trainer('auto')"
                raise CircumflexError(f"{name}= is for {use}. Leave it out.")
        if self._is_auto:
            del keywords["method"]
        return keywords

    def _task_for(self, y: Any) -> Any:
        """Numbers are read as what scikit-learn has been told that it is, where they can be."""
        if (values := _as_values(y)).dtype.kind not in "iuf":
            return self.task
        if not self._classifies():
            is_open = self.task is None and self.quantiles is None and "regression" in self._able
            return "regression" if is_open else self.task
        numbers = values.dropna().unique()
        are_whole = bool((numbers == np.round(numbers)).all())
        is_asked_for = self.task is not None or "regression" not in self._able
        if is_asked_for and not are_whole and len(numbers) > _FEW_LABELS:
            raise CircumflexError(
                "y is continuous, and this Trainer is for classes. Give "
                f"{keyword('task', 'regression')}, and a method that can predict a number."
            )
        if are_whole and 2 < len(numbers) <= _FEW_LABELS and not self._takes_many_classes:
            raise CircumflexError(
                f"Only binary classification is supported. y has {len(numbers)} values: for so "
                "many classes choose another method, or for amounts give "
                f"{keyword('task', 'regression')}."
            )
        if not len(numbers):
            return self.task
        most = np.clip(len(values) // _ROWS_PER_LABEL, _FEW_LABELS, _MOST_LABELS)
        # Ages and prices are whole too. Many labels count from 0 or 1, and a fold may lack a few.
        are_codes = numbers.min() >= 0 and numbers.max() <= _HIGHEST_CODE * len(numbers)
        are_few = len(numbers) <= (most if are_codes else _FEW_LABELS)
        are_labels = are_whole and are_few and self._takes_many_classes
        is_open = self.task is None and self.levels is None
        return "classification" if is_open and are_labels else self.task

    def _for_numbered_classes(self, y: Any) -> dict[str, Any]:
        """`levels` and `positive`, where scikit-learn has put 0, 1 and so on for sorted labels."""
        values, changes = _as_values(y), dict[str, Any]()
        if values.dtype.kind not in "iu" or values.min() < 0:
            return changes
        found = set(map(loose_key, values.unique()))
        levels = [] if self.levels is None else list(self.levels)
        if values.max() < len(levels) and not found <= set(map(loose_key, levels)):
            changes["levels"] = [sorted(levels).index(level) for level in levels]
        if (
            self.positive is not None
            and values.max() == 1
            and loose_key(self.positive) not in found
        ):
            is_symmetric = self.metric is None or self._first_metric in _SAME_FOR_EITHER_CLASS
            if not is_symmetric or self.monotone or "offset(" in (self.formula or ""):
                raise CircumflexError(
                    f"y holds 0 and 1, and which is '{self.positive}' cannot be told. "
                    "scikit-learn's ensembles and cross_val_predict number the classes so. "
                    "Give y as 1 for that class and 0 for the other, and leave out positive=."
                )
            changes["positive"] = None
        return changes

    def _with_copies_for_weights(
        self, X: Any, y: Any, keywords: dict[str, Any]
    ) -> tuple[Any, Any, dict[str, Any]]:
        """For a method that takes no weights, whole ones repeat the rows, as bagging means them."""
        weights, method = keywords["weights"], self._method
        if method is None or method.weights or weights is self.weights:
            return X, y, keywords
        counts = np.asarray(weights, dtype=np.float64)
        are_counts = counts.shape == (len(y),) and (counts == np.abs(counts).round()).all()
        if not are_counts or not 0 < counts.mean() <= _MOST_COPIES:
            return X, y, keywords
        rows = np.repeat(np.arange(len(counts)), counts.astype(np.intp))
        beside = {
            name: _safe_indexing(keywords[name], rows)
            for name in ("groups", "time", "baseline")
            if np.ndim(keywords[name])
        }
        X = as_frame(X) if has_names(X) and not isinstance(X, pd.DataFrame) else X
        return (
            _safe_indexing(X, rows),
            _safe_indexing(y, rows),
            keywords | beside | {"weights": None},
        )

    def _train(self, X: Any, y: Any, keywords: dict[str, Any]) -> TrainedModel:
        workflow = auto if self._is_auto else train
        if self.formula is None:
            return workflow(X, y, **keywords)
        frame = as_frame(X)
        outcome = aligned_outcome(y, frame, frame is X)
        if outcome.ndim == 1:
            left, table = "outcome_", frame.assign(outcome_=outcome)
        else:
            time, event = outcome.iloc[:, 0], outcome.iloc[:, 1]
            left, table = "Surv(time_, event_)", frame.assign(time_=time, event_=event)
        return workflow(f"{left} ~ {self.formula.rpartition('~')[2]}", table, **keywords)

    def _classifies(self) -> bool:
        if "model_" in vars(self):
            return super()._classifies()
        if self.task is not None:
            task = self.task.task if isinstance(self.task, type) else self.task
            return str(task).lower() in ("classification", "ordered")
        named = self._first_metric
        if named and "class" not in BUILT_IN[named].task:
            return False
        is_open = self.quantiles is None and self.eval_times is None
        return is_open and any("classes" in kind for kind in self._able)

    def _has_probabilities(self) -> bool:
        if "model_" in vars(self):
            return super()._has_probabilities()
        return self._classifies() and (self._method is None or self._method.probabilities)

    def __sklearn_clone__(self) -> Self:
        """A Dask client is a live connection, which clones share."""
        unconnected = copy.copy(self).set_params(scheduler=None)
        cloned: Self = BaseEstimator.__sklearn_clone__(unconnected)
        cloned.scheduler = self.scheduler
        return cloned

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self.formula is None
        if (method := self._method) is not None:
            fills = (s.is_foreign or isinstance(s, Imputer) for s in read_steps(self.preprocess))
            tags.input_tags.allow_nan = method.missing_values or any(fills)
        if tags.classifier_tags:
            tags.classifier_tags.multi_class = self._takes_many_classes
        return tags


def _checked_outcome(y: Any) -> Any:
    if y is None:
        raise CircumflexError("Trainer requires y to be passed, but the target y is None.")
    if isinstance(y, str):
        return y
    y = as_array_like(y)
    return column_or_1d(y, warn=True) if np.shape(y)[1:] == (1,) and not has_names(y) else y


def _as_values(y: Any) -> pd.Series:
    """Empty where it is not one column."""
    if np.ndim(y) != 1 or (isinstance(y, np.ndarray) and y.dtype.names):
        return pd.Series(dtype=object)
    return as_series(y).infer_objects()


def _labels(y: Any, model: TrainedModel) -> Any:
    if isinstance(y, str):
        return model.classes
    return y[~pd.isna(y)] if isinstance(y, np.ndarray) else np.asarray(as_series(y).dropna())

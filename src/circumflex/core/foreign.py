"""A scikit-learn estimator as one of our models."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from circumflex.core.arrays import Array, Floats, Ints
from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError
from circumflex.core.estimators import parts_that_split, route_weights, seed_unseeded, takes_weights
from circumflex.core.fields import MaybeAbsent
from circumflex.core.model import FitOptions, Model, Prediction
from circumflex.core.state import storable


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

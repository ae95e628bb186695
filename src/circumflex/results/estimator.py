"""A trained model behind scikit-learn's interface."""

from __future__ import annotations

import copy
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import ClassifierTags, RegressorTags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from circumflex.core.arrays import Array, Floats, Ints
from circumflex.core.errors import CircumflexError, listing
from circumflex.formula.outcome import aligned_outcome
from circumflex.metrics.inputs import read_weights
from circumflex.metrics.metric import named_metric, score_one
from circumflex.metrics.predicted_rows import PredictedRows
from circumflex.outcomes.survival import TIMES_TO_EVENT
from circumflex.pipeline.intervals import OriginalScale
from circumflex.results.trained import TrainedModel, shipped_part
from circumflex.tables.frames import as_frame, by_position, has_names, is_sparse, numbered
from circumflex.tables.protocol import checked_rows


class ModelEstimator(BaseEstimator):
    """Predicts and scores with `model_`. A subclass writes `fit`.

    `classes_` are sorted, as scikit-learn assumes, and `_places` says where each of the model's own
    classes is among them. `_columns` are the names that an array's columns stand for.
    """

    model_: TrainedModel
    classes_: Array
    _places: Ints
    _columns: list[str]

    def predict(self, X: Any) -> Array:
        """Each row's number, or its class at the model's own threshold."""
        rows = self._rows(X)
        predicted = self.model_.predict(rows, original_scale=self._scale())
        if not self.model_.classes:
            return np.asarray(predicted)
        own = pd.Index(self.model_.classes).get_indexer(predicted)
        labels: Array = self.classes_[self._places[own]]
        return np.where(own < 0, np.nan, labels.astype(object)) if (own < 0).any() else labels

    @available_if(lambda self: self._has_probabilities())  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Floats:
        """The probability of each class, in the order of `classes_`."""
        rows = self._rows(X)
        own = self.model_.predict_proba(rows)
        probabilities = np.zeros((len(own), len(self.classes_)))
        probabilities[:, self._places] = own
        return probabilities

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy or R², as for any scikit-learn estimator. For survival, the concordance."""
        check_is_fitted(self)
        shipped = shipped_part(self.model_)
        if not shipped.schema.outcome.is_among(TIMES_TO_EVENT):
            measure = accuracy_score if self._classifies() else r2_score
            return float(measure(y, self.predict(X), sample_weight=sample_weight))
        rows, index = shipped.rows(self._rows(X))
        given = aligned_outcome(y, pd.DataFrame(index=index), labelled=False)
        outcome, observed = shipped.schema.outcome.read_new(given)
        weights = None if sample_weight is None else read_weights(pd.Series(sample_weight))
        scored = PredictedRows(
            outcome, observed, shipped.predictor.predict(rows).prediction, weights
        )
        return float(score_one([named_metric("Concordance")], scored)["Concordance"])

    def _classifies(self) -> bool:
        return self.model_.classes is not None

    def _has_probabilities(self) -> bool:
        return self._classifies() and shipped_part(self.model_).probabilities

    def _scale(self) -> OriginalScale:
        return False

    def _rows(self, X: Any) -> Any:
        check_is_fitted(self)
        rows, names = checked_rows(self, X, len(self._columns)), self._columns
        if isinstance(rows, pd.DataFrame) and names == numbered(rows.shape[1]):
            # It was trained on an array, so other names mean nothing to it.
            return rows if set(names) == set(rows) else rows.set_axis(names, axis=1)
        if has_names(rows):
            return rows
        if not is_sparse(rows):
            return by_position(rows, names)
        if tuple(names) == shipped_part(self.model_).schema.table_names:
            return rows
        return as_frame(rows.toarray()).set_axis(names, axis=1)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        takes = tags.input_tags
        tags.target_tags.required = takes.allow_nan = takes.string = takes.sparse = True
        if self._classifies():
            tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags()
        else:
            tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags()
        return tags


class FrozenModel(ModelEstimator):
    """What `as_estimator` gives. It is always fitted: neither `clone` nor `fit` changes `model`."""

    #: Whether `fit` was given the classes' numbers in place of their labels.
    _is_coded = False

    def __init__(self, model: TrainedModel, original_scale: OriginalScale = False) -> None:
        self.model, self.original_scale = model, original_scale

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learns nothing. An ensemble numbers the classes from 0, and is answered so."""
        if y is None or not self._classifies():
            return self
        labels, given = np.sort(self._labels).tolist(), np.asarray(y).ravel()
        found, codes = set(pd.Series(given).dropna()), list(range(len(labels)))
        are_labels = found <= set(labels)
        are_codes = given.dtype.kind in "iu" and found <= set(codes)
        if not are_labels and not are_codes:
            raise CircumflexError(
                f"y holds {listing(sorted(found - set(labels), key=str), 3)}, and the model's "
                f"classes are {listing(labels)}. Give those, or train anew with Trainer."
            )
        self._is_coded = are_codes and (labels == codes or not are_labels)
        return self

    @property
    def model_(self) -> TrainedModel:  # type: ignore[override]
        return self.model

    @property
    def classes_(self) -> Array:  # type: ignore[override]
        if not self._classifies():
            raise AttributeError("Only a model of classes has classes_.")
        return np.arange(len(self._labels)) if self._is_coded else np.sort(self._labels)

    @property
    def feature_names_in_(self) -> Array:
        return np.array(self._columns, dtype=object)

    @property
    def n_features_in_(self) -> int:
        return len(self._columns)

    @property
    def _labels(self) -> Array:
        outcome = shipped_part(self.model).schema.outcome
        return outcome.labels(np.arange(outcome.n_classes))

    @property
    def _places(self) -> Ints:  # type: ignore[override]
        return np.argsort(np.argsort(self._labels))

    @property
    def _columns(self) -> list[str]:  # type: ignore[override]
        """The table without its outcome, or else just those that the formula names."""
        schema = shipped_part(self.model).schema
        if schema.formula.endswith("~ ."):
            return [name for name in schema.table_names if name not in schema.term.sources]
        return list(dict.fromkeys(column.name for column in schema.columns))

    def _scale(self) -> OriginalScale:
        return self.original_scale

    def __sklearn_clone__(self) -> Self:
        return copy.copy(self)

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        return f"FrozenModel(<trained '{self.model.method}'>)"

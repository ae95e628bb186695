"""What our estimators share: scikit-learn's interface around a fit on a `Dataset`."""

from __future__ import annotations

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils import check_array, check_random_state
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from circumflex.core.arrays import Array, Floats
from circumflex.core.dataset import Column, Dataset
from circumflex.core.errors import CircumflexError
from circumflex.core.fields import MaybeAbsent
from circumflex.core.model import FitOptions
from circumflex.core.outcome import Outcome
from circumflex.core.prediction import Prediction
from circumflex.outcomes.classes import Classes
from circumflex.outcomes.numbers import Numbers


class Learner(BaseEstimator):
    """An estimator whose `fit` takes no weights. Those of a `Dataset` may still count.

    A subclass writes `learn`, `predict_dataset` and `describe`, and gains its task from
    scikit-learn's `ClassifierMixin` or `RegressorMixin`. The runner calls `fit_dataset`, which
    checks nothing again. Fitted attributes are plain data, and hold training rows only where
    prediction needs them.
    """

    takes_missing_values: ClassVar[bool] = False

    columns_: tuple[Column, ...]
    outcome_: Outcome
    n_features_in_: int
    classes_: MaybeAbsent[Array]
    feature_names_in_: MaybeAbsent[Array]

    def learn(self, data: Dataset, options: FitOptions) -> None:
        """Set the fitted attributes."""
        raise NotImplementedError

    def predict_dataset(self, data: Dataset) -> Prediction:
        """Predict rows that have the columns of the training rows."""
        raise NotImplementedError

    def describe(self) -> str:
        """The fitted model, as its counterpart in R would print it."""
        raise NotImplementedError

    def importance(self) -> Floats | None:
        """The model's own measure for each column, free of units; None if it has none."""
        return None

    def fit_dataset(self, data: Dataset, options: FitOptions) -> Self:
        self.columns_, self.outcome_ = data.columns, data.outcome
        self.n_features_in_ = data.n_columns
        if data.outcome.classes:
            self.classes_ = data.outcome.labels(np.arange(data.outcome.n_classes))
        self.learn(data, options)
        return self

    def fit(self, X: Any, y: Any) -> Self:
        """Fit to a matrix of numbers, as any scikit-learn estimator does."""
        return self._fit_arrays(X, y, None)

    def predict(self, X: Any) -> Array:
        """The predicted number or class of each row of a matrix."""
        values = self.predict_dataset(self.as_dataset(X)).values
        labelled: Array = self.classes_[values] if self.outcome_.classes else values
        return labelled

    @available_if(is_classifier)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Floats | None:
        """The probability of each class, in the order of `classes_`."""
        return self.predict_dataset(self.as_dataset(X)).probabilities

    def as_dataset(self, X: Any) -> Dataset:
        """A matrix with the columns of the training rows, checked."""
        check_is_fitted(self)
        if isinstance(X, Dataset):
            return X
        if hasattr(X, "columns") and self._came_from_train():
            X = X[[column.name for column in self.columns_]].to_numpy()
        x = validate_data(self, X, reset=False, **self._array_rules())
        return Dataset(x, self.columns_, outcome=self.outcome_).with_x(x)

    def _fit_arrays(self, X: Any, y: Any, weights: Any) -> Self:
        classifies = is_classifier(self)
        x, y = validate_data(self, X, y, y_numeric=not classifies, **self._array_rules())
        if classifies:
            check_classification_targets(y)
            classes, y = np.unique(y, return_inverse=True)
            if len(classes) < 2:
                raise CircumflexError("The outcome has one class only. A classifier needs two.")
            if len(classes) > 2 and not self.__sklearn_tags__().classifier_tags.multi_class:
                raise CircumflexError("Only binary classification is supported.")
        names = getattr(self, "feature_names_in_", [f"x{i + 1}" for i in range(x.shape[1])])
        data = Dataset(
            x,
            tuple(Column(name) for name in names),
            np.array(y, dtype=np.int64 if classifies else np.float64),
            Classes(classes=tuple(classes.tolist())) if classifies else Numbers(),
            None if weights is None else _checked_weights(weights, len(x)),
        )
        seed = check_random_state(getattr(self, "random_state", 0)).randint(2**31 - 1)
        self.fit_dataset(data.with_x(x), FitOptions(int(seed)))
        if classifies:
            self.classes_ = classes
        return self

    def _array_rules(self) -> dict[str, Any]:
        finite = "allow-nan" if self.takes_missing_values else True
        return {"dtype": np.float64, "order": "C", "ensure_all_finite": finite}

    def _came_from_train(self) -> bool:
        return any(column.sources for column in getattr(self, "columns_", ()))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.takes_missing_values
        return tags

    def __str__(self) -> str:
        return self.describe() if hasattr(self, "outcome_") else repr(self)

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        return self.describe() if self._came_from_train() else str(super().__repr__(N_CHAR_MAX))

    def _repr_mimebundle_(self, **options: Any) -> Any:
        if self._came_from_train():
            return {"text/plain": self.describe()}
        return super()._repr_mimebundle_(**options)


class WeightedLearner(Learner):
    """An estimator for which a weight of 2 is the row twice, as `sample_weight` promises.

    That does not hold for R's weights in trees, forests or MARS, so those come through `train`.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to a matrix of numbers, as any scikit-learn estimator does."""
        return self._fit_arrays(X, y, sample_weight)


class PoorScore:
    """Tells scikit-learn's checks that this model is not meant for their kind of data."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()  # type: ignore[misc]
        (tags.classifier_tags or tags.regressor_tags).poor_score = True
        return tags


def _checked_weights(weights: Any, n_rows: int) -> Floats:
    checked: Floats = check_array(weights, ensure_2d=False, dtype=np.float64, order="C", copy=True)
    if checked.shape != (n_rows,) or (checked < 0).any():
        raise CircumflexError("Give one weight per row, and none that is negative.")
    if not checked.any():
        raise CircumflexError("Every weight is zero. Give some row a positive weight.")
    return checked

"""What our estimators share: scikit-learn's interface around a fit on a `Dataset`.

They follow its protocol without inheriting from its classes, and import it only within the methods
of that protocol. Importing it takes longer than all the rest of loading a model and predicting.
"""

from __future__ import annotations

import inspect
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from circumflex.core.arrays import Array, Floats
from circumflex.core.dataset import Column, Dataset
from circumflex.core.errors import CircumflexError, unknown
from circumflex.core.method import HasParameters
from circumflex.core.model import FitOptions, Model
from circumflex.core.outcome import Outcome, OutcomeRequest, Task
from circumflex.core.state import MaybeAbsent
from circumflex.outcomes.classes import Classes
from circumflex.outcomes.numbers import Numbers
from circumflex.outcomes.survival import SURVIVAL, Survival


class Learner(Model, HasParameters):
    """An estimator whose `fit` takes no weights. Those of a `Dataset` may still count.

    A subclass declares each `parameter`, from which it gets its constructor, and writes `learn`,
    `predict_dataset` and `describe`. It predicts numbers, unless it is a `Classifier` or a
    `SurvivalLearner`. The runner calls `fit_dataset`, which checks nothing again. Fitted attributes
    are plain data, and hold training rows only where prediction needs them.
    """

    task: ClassVar[Task] = "regression"
    takes_missing_values: ClassVar[bool] = False
    # What scikit-learn's checks must know of the data that a model is meant for.
    poor_score: ClassVar[bool] = False
    positive_outcome: ClassVar[bool] = False

    columns_: tuple[Column, ...]
    outcome_: Outcome
    n_features_in_: int
    classes_: MaybeAbsent[Array]
    feature_names_in_: MaybeAbsent[Array]

    def learn(self, data: Dataset, options: FitOptions) -> None:
        """Set the fitted attributes."""
        raise NotImplementedError

    def describe(self) -> str:
        """The fitted model, as its counterpart in R would print it."""
        raise NotImplementedError

    def takes_width(self, n_columns: int) -> bool:
        return len(self.columns_) == self.n_features_in_ == n_columns

    def fit_dataset(self, data: Dataset, options: FitOptions) -> Self:
        self.columns_, self.outcome_ = data.columns, data.outcome
        self.n_features_in_ = data.n_columns
        if data.outcome.classes:
            self.classes_ = data.outcome.labels(np.arange(data.outcome.n_classes))
        self.learn(data, options)
        return self

    @property
    def is_fitted(self) -> bool:
        return "outcome_" in vars(self)

    def __str__(self) -> str:
        return self.describe() if self.is_fitted else repr(self)

    def __repr__(self) -> str:
        if self._came_from_train():
            return self.describe()
        signature = inspect.signature(type(self)).parameters
        changed = [
            f"{name}={value!r}"
            for name, value in self.get_params().items()
            if repr(value) != repr(signature[name].default)
        ]
        return f"{type(self).__name__}({', '.join(changed)})"

    # scikit-learn's protocol

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def set_params(self, **params: Any) -> Self:
        known = self.get_params()
        for name, value in params.items():
            if name not in known:
                raise unknown("parameter", name, known, f"of {type(self).__name__}")
            setattr(self, name, value)
        return self

    def fit(self, X: Any, y: Any) -> Self:
        """Fit to a matrix of numbers, as any scikit-learn estimator does."""
        return self._fit_arrays(X, y, None)

    def predict(self, X: Any) -> Array:
        """The predicted number or class of each row of a matrix."""
        values = self.predict_dataset(self.as_dataset(X)).values
        labelled: Array = self.classes_[values] if self.outcome_.classes else values
        return labelled

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy of a classifier, and otherwise R-squared."""
        from sklearn.metrics import accuracy_score, r2_score

        measure = accuracy_score if self.task == "classification" else r2_score
        return float(measure(y, self.predict(X), sample_weight=sample_weight))

    def get_metadata_routing(self) -> Any:
        """Where scikit-learn routes weights, each method that takes them asks for them."""
        from sklearn.utils.metadata_routing import MetadataRequest

        request = MetadataRequest(owner=type(self).__name__)
        request.score.add_request(param="sample_weight", alias=True)
        if isinstance(self, WeightedLearner):
            request.fit.add_request(param="sample_weight", alias=True)
        return request

    def __sklearn_tags__(self) -> Any:
        from sklearn import utils

        tags = utils.Tags(None, utils.TargetTags(True, positive_only=self.positive_outcome))
        tags.input_tags.allow_nan = self.takes_missing_values
        if isinstance(self, Classifier):
            tags.estimator_type = "classifier"
            tags.classifier_tags = utils.ClassifierTags(self.poor_score, self.takes_many_classes)
        elif not isinstance(self, SurvivalLearner):
            tags.estimator_type = "regressor"
            tags.regressor_tags = utils.RegressorTags(self.poor_score)
        return tags

    def as_dataset(self, X: Any) -> Dataset:
        """A matrix with the columns of the training rows, checked."""
        if self.is_fitted and isinstance(X, Dataset):
            return X
        from sklearn.utils.validation import check_is_fitted

        check_is_fitted(self)
        if hasattr(X, "columns") and self._came_from_train():
            X = X[[column.name for column in self.columns_]].to_numpy()
        x = self._validated(X, reset=False)
        return Dataset(x, self.columns_, outcome=self.outcome_).with_x(x)

    def _fit_arrays(self, X: Any, y: Any, weights: Any) -> Self:
        from sklearn.utils import check_random_state

        params = self.get_params()
        for each in self.parameters():
            each.check(params[each.name])
        x, y, outcome = self._read_arrays(X, y)
        names = vars(self).get("feature_names_in_", [f"x{i + 1}" for i in range(x.shape[1])])
        if weights is not None:
            weights = _checked_weights(weights, len(x))
        data = Dataset(x, tuple(map(Column, names)), y, outcome, weights)
        seed = check_random_state(params.get("random_state", 0)).randint(2**31 - 1)
        return self.fit_dataset(data.with_x(x), FitOptions(int(seed)))

    def _read_arrays(self, X: Any, y: Any) -> tuple[Floats, Array, Outcome]:
        """The checked matrix, the outcome as a `Dataset` holds it, and what that means."""
        x, y = self._validated(X, y, y_numeric=True)
        return x, np.array(y, dtype=np.float64), Numbers()

    def _validated(self, *arrays: Any, **rules: Any) -> Any:
        from sklearn.utils.validation import validate_data

        rules["ensure_all_finite"] = "allow-nan" if self.takes_missing_values else True
        return validate_data(self, *arrays, dtype=np.float64, order="C", **rules)

    def _came_from_train(self) -> bool:
        return self.is_fitted and any(column.sources for column in self.columns_)


class WeightedLearner(Learner):
    """An estimator for which a weight of 2 is the row twice, as `sample_weight` promises.

    That does not hold for R's weights in trees, forests or MARS, so those come through `train`.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to a matrix of numbers, as any scikit-learn estimator does."""
        return self._fit_arrays(X, y, sample_weight)


class Classifier(Learner):
    """An estimator of classes."""

    task = "classification"
    takes_many_classes: ClassVar[bool] = True

    def predict_proba(self, X: Any) -> Floats | None:
        """The probability of each class, in the order of `classes_`."""
        return self.predict_dataset(self.as_dataset(X)).probabilities

    def _fit_arrays(self, X: Any, y: Any, weights: Any) -> Self:
        super()._fit_arrays(X, y, weights)
        # In the type that they were given in, which the outcome does not keep.
        self.classes_ = np.unique(np.asarray(y))
        return self

    def _read_arrays(self, X: Any, y: Any) -> tuple[Floats, Array, Outcome]:
        from sklearn.utils.multiclass import check_classification_targets

        x, y = self._validated(X, y)
        check_classification_targets(y)
        classes, codes = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise CircumflexError("The outcome has one class only. A classifier needs two.")
        if len(classes) > 2 and not self.takes_many_classes:
            raise CircumflexError("Only binary classification is supported.")
        return x, codes.astype(np.int64), Classes(classes=tuple(classes.tolist()))


class SurvivalLearner(Learner):
    """Its `fit` takes `y` as two columns, the time and the event. `predict` gives a mean time."""

    task = "survival"

    def _read_arrays(self, X: Any, y: Any) -> tuple[Floats, Array, Outcome]:
        x = self._validated(X)
        outcome, y = Survival.read(OutcomeRequest(pd.DataFrame(y), "y", ()))
        outcome.require(SURVIVAL, "fit() takes a time and an event", "Use circumflex.train().")
        return x, y, outcome


def _checked_weights(weights: Any, n_rows: int) -> Floats:
    from sklearn.utils import check_array

    checked: Floats = check_array(weights, ensure_2d=False, dtype=np.float64, order="C", copy=True)
    if checked.shape != (n_rows,) or (checked < 0).any():
        raise CircumflexError("Give one weight per row, and none that is negative.")
    if not checked.any():
        raise CircumflexError("Every weight is zero. Give some row a positive weight.")
    return checked

"""Models that ignore their predictors."""

from __future__ import annotations

import numpy as np

from circumflex.core.arrays import Floats
from circumflex.core.dataset import Dataset
from circumflex.core.expressing import Answer, Row
from circumflex.core.model import FitOptions, Model, Prediction
from circumflex.core.outcome import Constant
from circumflex.core.state import storable
from circumflex.learners.base import Classifier, WeightedLearner


class NullModel(WeightedLearner):
    takes_missing_values = True

    answer_: Model

    def learn(self, data: Dataset, options: FitOptions) -> None:
        self.answer_ = data.outcome.null_model(data)

    def predict_dataset(self, data: Dataset) -> Prediction:
        return self.answer_.predict_dataset(data)

    def express(self, row: Row) -> Answer:
        return self.answer_.express(row)

    def importance(self) -> Floats:
        return np.zeros(self.n_features_in_)

    def describe(self) -> str:
        if not isinstance(self.answer_, Constant):
            return str(self.answer_)
        outcome, values = self.outcome_, self.answer_.values
        if outcome.classes:
            shares = zip(outcome.classes, values, strict=True)
            listed = ", ".join(f"'{label}' {share:.1%}" for label, share in shares)
            return f"Always predicts '{outcome.classes[values.argmax()]}' ({listed})"
        what = "" if outcome.quantiles else f"the mean of {outcome.name}, "
        return f"Always predicts {what}{', '.join(f'{each:.7g}' for each in values)}"


@storable("null_classifier")
class NullClassifier(Classifier, NullModel):
    """The commonest class, with the class shares as probabilities."""

    poor_score = True


@storable("null_regressor")
class NullRegressor(NullModel):
    """The mean."""

    poor_score = True

"""check_method catches methods that are broken on purpose."""

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression

import circumflex as cx
from circumflex.core.model import Prediction
from circumflex.methods.discriminant import Lda
from circumflex.methods.neighbours import Knn


class SharesWrongly(Knn):
    def predict_group(self, train, test, candidates, options):
        return super().predict_group(train, test, [candidates[0]] * len(candidates), options)


class IgnoresWeights(Lda):
    weights = True


class CannotTakeGaps(Lda):
    missing_values = True


class Unseeded(Lda):
    def fit(self, data, params, options):
        rows = np.random.default_rng().integers(len(data), size=len(data))
        return super().fit(data.take(rows), params, options)


class Overconfident(Lda):
    def fit(self, data, params, options):
        model = super().fit(data, params, options)
        honest = model.predict_dataset
        model.predict_dataset = lambda rows: Prediction(
            honest(rows).values, np.ones((len(rows), 2))
        )
        return model


class Contrary(Lda):
    def fit(self, data, params, options):
        model = super().fit(data, params, options)
        honest = model.predict_dataset
        model.predict_dataset = lambda rows: Prediction(
            honest(rows).values * 0, honest(rows).probabilities
        )
        return model


class CentresTheBatch(LinearRegression):
    def predict(self, X):
        return super().predict(X - X.mean(axis=0))


class NeedsTwoColumns(LinearRegression):
    def fit(self, X, y):
        return super().fit(X + 0 * X[:, [1]], y)


@pytest.mark.parametrize(
    ("method", "check"),
    [
        (SharesWrongly(), "shared fits"),
        (IgnoresWeights(), "weights"),
        (CannotTakeGaps(), "missing values"),
        (Unseeded(), "seeds"),
        (Overconfident(), "do not sum to 1"),
        (Overconfident(), "round trip"),
        (Contrary(), "not the likeliest"),
        (CentresTheBatch(), "one row"),
        (NeedsTwoColumns(), "one predictor"),
    ],
)
def test_a_broken_method_is_caught(method, check):
    with pytest.raises(cx.testing.MethodCheckError, match=check):
        cx.testing.check_method(method)

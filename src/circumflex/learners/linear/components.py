"""Regression on a few components: those of partial least squares, or the principal ones."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from circumflex.core.arrays import Floats, qr_triangle
from circumflex.core.dataset import Dataset
from circumflex.core.errors import count
from circumflex.core.model import FitOptions
from circumflex.core.prediction import Prediction
from circumflex.core.running import stop_if_cancelled
from circumflex.core.state import storable
from circumflex.learners.base import Classifier, Learner
from circumflex.learners.linear.model import (
    LinearScores,
    SlopesModel,
    predict_scores,
    standardised_sizes,
)

_EXHAUSTED = 1e-10


class Pls(LinearScores, Learner):
    """Columns are centred and not scaled. Classes are fitted as indicators."""

    explained_: Floats
    spread_: Floats

    def __init__(self, n_comp: int = 2) -> None:
        self.n_comp = n_comp

    def learn(self, data: Dataset, options: FitOptions) -> None:
        components = Components(data, self.n_comp)
        self.table_, self.explained_ = components.table(self.n_comp), components.explained
        self.spread_ = data.x.std(axis=0)

    def importance(self) -> Floats:
        return standardised_sizes(self.table_, self.spread_)

    def describe(self) -> str:
        of_x, of_y = self.explained_
        return (
            f"Partial least squares of {self.outcome_.name}, "
            f"with {count(self.n_comp, 'component')}\n"
            f"They hold {of_x:.1%} of the predictors' variance and {of_y:.1%} of the outcome's.\n\n"
            f"{self.printed_coefficients()}"
        )


@storable("pls_classifier")
class PlsClassifier(Classifier, Pls):
    """Probabilities are the softmax of the fitted indicators, as in caret.

    >>> PlsClassifier(1).fit([[0], [1], [4], [5]], list("aabb")).predict([[4.5]]).tolist()
    ['b']
    """

    poor_score = True


@storable("pls_regressor")
class PlsRegressor(Pls):
    """Partial least squares regression.

    >>> PlsRegressor(1).fit([[0], [1], [2]], [1, 3, 5]).predict([[3]]).round(6).tolist()
    [7.0]
    """


class Components:
    """Up to `most` components. There are fewer where the data has no more to give."""

    def __init__(self, data: Dataset, most: int) -> None:
        n_classes = data.outcome.n_classes
        y = np.eye(n_classes)[data.y] if n_classes else data.y[:, None]
        self.x_centre, self.y_centre = data.x.mean(axis=0), y.mean(axis=0)
        x, y = data.x - self.x_centre, y - self.y_centre
        products, lengths = x.T @ y, np.linalg.norm(x, axis=0)
        rounding = _EXHAUSTED * lengths[:, None] * np.linalg.norm(y)
        self.rotations, loadings = np.empty((2, 0, data.n_columns))
        self.effects, held = np.empty((0, y.shape[1])), np.zeros(2)
        while len(loadings) < min(most, *x.shape) and (np.abs(products) > rounding).any():
            stop_if_cancelled()
            direction = products @ np.linalg.eigh(products.T @ products)[1][:, -1]
            rotation = direction - (loadings @ direction) @ self.rotations
            scores = x @ rotation
            size = scores @ scores
            if size <= (_EXHAUSTED * np.abs(direction) @ lengths) ** 2:
                break
            loading, effect = scores @ x / size, rotation @ products / size
            products -= size * np.outer(loading, effect)
            self.rotations = np.vstack([self.rotations, rotation])
            loadings, self.effects = (
                np.vstack([loadings, loading]),
                np.vstack([self.effects, effect]),
            )
            held += size * np.array([loading @ loading, effect @ effect])
        self.explained = held / [lengths @ lengths or 1.0, np.vdot(y, y) or 1.0]

    def table(self, n_comp: int) -> Floats:
        slopes = self.effects[:n_comp].T @ self.rotations[:n_comp]
        return np.column_stack([self.y_centre - slopes @ self.x_centre, slopes])

    def predict_each(self, data: Dataset, sizes: Sequence[int]) -> Prediction:
        return Prediction.stack([predict_scores(self.table(size), data) for size in sizes])


_NO_VARIANCE = 1e-13


@storable("pcr_regressor")
class PcrRegressor(SlopesModel):
    """Least squares on the first principal components. Columns are centred and not scaled.

    >>> PcrRegressor(1).fit([[0, 0], [1, 1], [2, 2]], [1, 3, 5]).predict([[3, 3]]).round(6).tolist()
    [7.0]
    """

    poor_score = True

    #: The shares of the predictors' variance and of the outcome's that the components hold.
    explained_: Floats

    def __init__(self, n_comp: int = 2) -> None:
        self.n_comp = n_comp

    def learn(self, data: Dataset, options: FitOptions) -> None:
        components = PrincipalComponents(data)
        self.table_ = components.coefficients(self.n_comp)[None]
        self.explained_ = components.explained[:, : self.n_comp].sum(axis=1)
        self.importance_ = np.abs(self.table_[0, 1:]) * data.x.std(axis=0)

    def describe(self) -> str:
        of_x, of_y = self.explained_
        return (
            f"Principal component regression of {self.outcome_.name}, "
            f"with {count(self.n_comp, 'component')}\n"
            f"They hold {of_x:.1%} of the predictors' variance and {of_y:.1%} of the outcome's.\n\n"
            f"{self.printed_coefficients()}"
        )


class PrincipalComponents:
    """All the components that the data has, and the outcome's slope on each."""

    def __init__(self, data: Dataset) -> None:
        both = np.column_stack([data.x, data.y])
        self.centre = both[0] + (both - both[0]).mean(axis=0)
        both -= self.centre
        both = qr_triangle(both) if len(both) > both.shape[1] else both
        scores, lengths, rotation = np.linalg.svd(both[:, :-1], full_matrices=False)
        real = lengths > _NO_VARIANCE * lengths.max(initial=0)
        lengths, along = lengths[real], both[:, -1] @ scores[:, real]
        self.rotation, self.effects = rotation[real], along / lengths
        totals = [[lengths @ lengths or 1.0], [both[:, -1] @ both[:, -1] or 1.0]]
        self.explained = np.square([lengths, along]) / totals

    def coefficients(self, n_comp: int) -> Floats:
        slopes = self.effects[:n_comp] @ self.rotation[:n_comp]
        return np.append(self.centre[-1] - slopes @ self.centre[:-1], slopes)

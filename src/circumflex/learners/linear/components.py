"""Regression on a few components: those of partial least squares, or the principal ones."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar, Self

import numpy as np

from circumflex.core.arrays import Floats, qr_triangle
from circumflex.core.dataset import Dataset
from circumflex.core.errors import count
from circumflex.core.method import parameter
from circumflex.core.model import FitOptions
from circumflex.core.running import stop_if_cancelled
from circumflex.core.state import storable
from circumflex.learners.base import Classifier
from circumflex.learners.linear.model import ScoresModel

# Shares of the data's size below which what is left of it is rounding.
_EXHAUSTED, _NO_VARIANCE = 1e-10, 1e-13


class Components:
    """Up to `most` components. There are fewer where the data has no more to give.

    Each has a row of `rotations`, which makes it of the centred columns, and a row of `effects`
    on the outcome. `explained` has the shares of the predictors' variance and of the outcome's
    that they hold together.
    """

    x_centre: Floats
    y_centre: Floats
    rotations: Floats
    effects: Floats
    explained: Floats

    def table(self, n_comp: int) -> Floats:
        slopes = self.effects[:n_comp].T @ self.rotations[:n_comp]
        return np.column_stack([self.y_centre - slopes @ self.x_centre, slopes])


class _PartialComponents(Components):
    """By the kernel algorithm of Dayal and MacGregor (1997)."""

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
            self.effects = np.vstack([self.effects, effect])
            loadings = np.vstack([loadings, loading])
            held += size * np.array([loading @ loading, effect @ effect])
        self.explained = held / [lengths @ lengths or 1.0, np.vdot(y, y) or 1.0]


class _PrincipalComponents(Components):
    def __init__(self, data: Dataset, most: int) -> None:
        both = np.column_stack([data.x, data.y])
        centre = both[0] + (both - both[0]).mean(axis=0)
        self.x_centre, self.y_centre = centre[:-1], centre[-1:]
        both -= centre
        both = qr_triangle(both) if len(both) > both.shape[1] else both
        scores, lengths, rotations = np.linalg.svd(both[:, :-1], full_matrices=False)
        totals = [lengths @ lengths or 1.0, both[:, -1] @ both[:, -1] or 1.0]
        kept = np.flatnonzero(lengths > _NO_VARIANCE * lengths.max(initial=0))[:most]
        lengths, along = lengths[kept], both[:, -1] @ scores[:, kept]
        self.rotations, self.effects = rotations[kept], (along / lengths)[:, None]
        self.explained = np.array([lengths @ lengths, along @ along]) / totals


class ComponentsModel(ScoresModel):
    """Columns are centred and not scaled. Classes are fitted as indicators."""

    title: ClassVar[str] = "Partial least squares"
    components: ClassVar[type[_PartialComponents | _PrincipalComponents]] = _PartialComponents

    n_comp: int = parameter(1, "Number of components", low=1)

    explained_: Floats

    def learn(self, data: Dataset, options: FitOptions) -> None:
        components = self.components(data, self.n_comp)
        self._keep_table(components.table(self.n_comp), data.x.std(axis=0))
        self.explained_ = components.explained

    def pooled(self, models: Sequence[Self], tables: Sequence[Dataset]) -> Self:
        model = super().pooled(models, tables)
        model.explained_ = np.mean([each.explained_ for each in models], axis=0)
        return model

    def describe(self) -> str:
        of_x, of_y = self.explained_
        return (
            f"{self.title} of {self.outcome_.name}, with {count(self.n_comp, 'component')}\n"
            f"They hold {of_x:.1%} of the predictors' variance and {of_y:.1%} of the outcome's.\n\n"
            f"{self.printed_coefficients()}"
        )


@storable("pls_classifier")
class PlsClassifier(Classifier, ComponentsModel):
    """Probabilities are the softmax of the fitted indicators, as in caret.

    >>> PlsClassifier(1).fit([[0], [1], [4], [5]], list("aabb")).predict([[4.5]]).tolist()
    ['b']
    """

    poor_score = True


@storable("pls_regressor")
class PlsRegressor(ComponentsModel):
    """Partial least squares regression.

    >>> PlsRegressor(1).fit([[0], [1], [2]], [1, 3, 5]).predict([[3]]).round(6).tolist()
    [7.0]
    """


@storable("pcr_regressor")
class PcrRegressor(ComponentsModel):
    """Least squares on the first principal components.

    >>> PcrRegressor(1).fit([[0, 0], [1, 1], [2, 2]], [1, 3, 5]).predict([[3, 3]]).round(6).tolist()
    [7.0]
    """

    title, components = "Principal component regression", _PrincipalComponents
    poor_score = True

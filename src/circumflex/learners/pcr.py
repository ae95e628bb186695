"""Principal component regression."""

from __future__ import annotations

import numpy as np
from sklearn.base import RegressorMixin

from circumflex.core.arrays import Floats, qr_triangle
from circumflex.core.dataset import Dataset
from circumflex.core.errors import count
from circumflex.core.model import FitOptions
from circumflex.core.state import storable
from circumflex.learners.base import PoorScore
from circumflex.learners.slopes import SlopesModel

_EXHAUSTED = 1e-13


@storable("pcr_regressor")
class PcrRegressor(PoorScore, RegressorMixin, SlopesModel):
    """Least squares on the first principal components. Columns are centred and not scaled.

    >>> PcrRegressor(1).fit([[0, 0], [1, 1], [2, 2]], [1, 3, 5]).predict([[3, 3]]).round(6).tolist()
    [7.0]
    """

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
        real = lengths > _EXHAUSTED * lengths.max(initial=0)
        lengths, along = lengths[real], both[:, -1] @ scores[:, real]
        self.rotation, self.effects = rotation[real], along / lengths
        totals = [[lengths @ lengths or 1.0], [both[:, -1] @ both[:, -1] or 1.0]]
        self.explained = np.square([lengths, along]) / totals

    def coefficients(self, n_comp: int) -> Floats:
        slopes = self.effects[:n_comp] @ self.rotation[:n_comp]
        return np.append(self.centre[-1] - slopes @ self.centre[:-1], slopes)

"""The method `gaussprARD`."""

from __future__ import annotations

from circumflex.core.dataset import Dataset
from circumflex.core.method import Params, Range, cross
from circumflex.learners.gaussian_process import (
    GaussianProcessClassifier,
    GaussianProcessRegressor,
)
from circumflex.methods.base import LearnerMethod


class GaussprArd(LearnerMethod):
    """A Gaussian process with a scale for each column, for small tables. caret has no such method.

    The scales and the noise are learned from the likelihood of at most `sample_size` rows. The
    default grid tries a `spread` of 0.7, then 0, which gives all columns one scale, then 1.4. It
    keeps no training row: it predicts from centres, each of which is the mean of five rows or more,
    or a random point near one. For classes it regresses their indicators, and learns their odds by
    leaving each row out. It scales its predictors by their quartiles, and limits the pull of
    outliers. Importance is by held-out permutation.
    """

    name, label = "gaussprARD", "Gaussian process with a scale for each column"
    learners = GaussianProcessClassifier, GaussianProcessRegressor
    search_space = {"spread": Range(0, 2)}
    simplest_by = ("spread",)
    weights = True

    def default_grid(self, data: Dataset, length: int, fixed: Params) -> list[Params]:
        return cross(spread=[0.7, 0.0, 1.4, 0.35, 1.0][:length])

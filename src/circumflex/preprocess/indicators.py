"""Design matrices, for use outside `train`."""

from __future__ import annotations

import warnings
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from circumflex.core.arrays import Array
from circumflex.core.dataset import spell_causes
from circumflex.core.errors import CircumflexWarning
from circumflex.formula.formula import read_formula
from circumflex.tables.encoding import encode
from circumflex.tables.frames import as_frame, by_position


class DummyVars(TransformerMixin, BaseEstimator):
    """Turns categories into indicator columns, and works out a formula's other terms.

    Each level gets a column, unless `full_rank` leaves out the first. A missing or unseen level
    gives missing indicators, never the zeros of the reference level.

    >>> import circumflex as cx
    >>> list(cx.DummyVars("~ Species").fit_transform(cx.load_dataset("iris")))
    ['Speciessetosa', 'Speciesversicolor', 'Speciesvirginica']
    """

    def __init__(self, formula: str = "~ .", *, full_rank: bool = False) -> None:
        self.formula, self.full_rank = formula, full_rank

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the levels, and the knots or scales of any such terms."""
        frame = as_frame(X)
        formula = read_formula(self.formula, list(frame.columns))
        data = encode(frame[formula.sources])
        step = replace(formula.step(data), offsets=(), full_rank=self.full_rank, unseen="missing")
        self.design_, _ = step.fit_transform(data, 0)
        self.columns_ = tuple(column.without_rows() for column in data.columns)
        self.feature_names_in_ = np.array(frame.columns, dtype=object)
        self.n_features_in_ = frame.shape[1]
        return self

    def transform(self, X: Any) -> pd.DataFrame:
        """The design matrix, with the index of `X`."""
        check_is_fitted(self)
        frame = by_position(X, list(self.feature_names_in_))
        data = self.design_.transform(encode(frame, self.columns_))
        if troubles := "; ".join(filter(None, [spell_causes(data.remarks), data.spell_faults()])):
            warnings.warn(f"Some cells are left missing: {troubles}.", CircumflexWarning, 3)
        return pd.DataFrame(data.x, index=frame.index, columns=data.names)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        check_is_fitted(self)
        return np.array([column.name for column in self.design_.columns_], dtype=object)


def model_matrix(formula: str, data: Any) -> pd.DataFrame:
    """The full-rank design matrix of a formula, with its intercept, as R's `model.matrix` gives.

    No row is dropped: a missing cell stays missing.

    >>> import circumflex as cx
    >>> list(cx.model_matrix("mpg ~ log(wt) + factor(cyl)", cx.load_dataset("mtcars")))
    ['(Intercept)', 'log(wt)', 'factor(cyl)6', 'factor(cyl)8']
    """
    indicators = DummyVars(formula, full_rank=True)
    matrix = indicators.fit_transform(data)
    if indicators.design_.intercept:
        matrix.insert(0, "(Intercept)", 1.0)
    return matrix

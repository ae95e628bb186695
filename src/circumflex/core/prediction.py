"""What a model answers for some rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from circumflex.core.arrays import Array, Bools, Floats


class Prediction:
    """Named arrays: the predicted `values`, and any outputs that the kind of outcome has.

    For one model, `values` is (rows,), of numbers or class positions. Each other array has one
    more axis: `probabilities` is (rows, classes), with a column for every class of the outcome.
    For several candidates, all gain a first axis. A model that cannot predict a row answers NaN
    there, and says why with `note`.
    """

    def __init__(self, values: Array, probabilities: Floats | None = None, **others: Array) -> None:
        self.arrays = {"values": values, **others}
        if probabilities is not None:
            self.arrays["probabilities"] = probabilities

    @property
    def values(self) -> Array:
        return self.arrays["values"]

    @property
    def probabilities(self) -> Floats | None:
        return self.arrays.get("probabilities")

    @property
    def has_outputs(self) -> bool:
        """Whether there is more than the values."""
        return len(self.arrays) > 1

    @classmethod
    def from_probabilities(cls, probabilities: Floats) -> Prediction:
        """The likeliest class of each row. A tie goes to the first."""
        return cls(probabilities.argmax(axis=-1), probabilities)

    @classmethod
    def stack(cls, predictions: Sequence[Prediction]) -> Prediction:
        """The predictions of several candidates as one, with the arrays that all of them have."""
        names = [n for n in predictions[0].arrays if all(n in each.arrays for each in predictions)]
        return cls(**{n: np.stack([each.arrays[n] for each in predictions]) for n in names})

    def with_arrays(self, **arrays: Array) -> Prediction:
        return Prediction(**{**self.arrays, **arrays})

    def map(self, function: Callable[[Array], Array]) -> Prediction:
        return Prediction(**{name: function(array) for name, array in self.arrays.items()})

    def blank(self) -> Bools:
        """Where some array holds no finite answer, in the shape of `values`."""
        blank = ~np.isfinite(self.values)
        for array in self.arrays.values():
            if array.ndim > blank.ndim and not np.isfinite(array.sum()):
                blank |= ~np.isfinite(array).all(axis=-1)
        return blank

    def __getitem__(self, index: Any) -> Prediction:
        return self.map(lambda array: array[index])

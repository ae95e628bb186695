"""A fitted chain of steps and model, from the user's columns to a prediction."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from circumflex.core.arrays import Bools, Floats
from circumflex.core.dataset import Column, Dataset
from circumflex.core.model import Model
from circumflex.core.prediction import Prediction
from circumflex.core.running import collect_notes
from circumflex.core.state import require, storable
from circumflex.core.step import Step

Bounds = tuple[float, float]


@dataclass(frozen=True)
class Attempt:
    """A prediction for every row. Where `failed`, it is the null model's, for these `causes`."""

    prediction: Prediction
    failed: Bools
    causes: tuple[str, ...]
    remarks: tuple[str, ...] = ()


@storable("chain")
@dataclass(frozen=True, eq=False)
class Chain:
    """`design` is the columns that the model sees. `shift` undoes sampling, class by class."""

    steps: list[Step]
    design: tuple[Column, ...]
    model: Model
    null: Model
    bounds: Bounds = (-np.inf, np.inf)
    shift: Floats | None = None

    def transform(self, data: Dataset) -> Dataset:
        """The user's columns, as the model sees them."""
        design = apply_steps(self.steps, data.without_outcome())
        require(design.x.shape[1] == len(self.design), "the steps do not fit the model")
        return design

    def predict(self, data: Dataset) -> Attempt:
        answer = attempt(
            lambda rows: Prediction.stack([self.model.predict_dataset(rows)]),
            self.transform(data),
            self.null,
            self.bounds,
        )
        prediction = answer.prediction[0]
        if self.shift is not None and prediction.probabilities is not None:
            prediction = Prediction(
                prediction.values, shifted(prediction.probabilities, self.shift)
            )
        return Attempt(prediction, answer.failed[0], answer.causes, answer.remarks)

    def check_state(self) -> None:
        width = len(getattr(self.model, "columns_", self.design))
        expected = getattr(self.model, "n_features_in_", width)
        require(width == expected == len(self.design), "the model's columns")


def apply_steps(steps: Sequence[Step], data: Dataset) -> Dataset:
    for step in steps:
        data = step.transform(data)
    return data


def shifted(probabilities: Floats, multipliers: Floats) -> Floats:
    """Probabilities with each class's odds multiplied."""
    scaled = probabilities * multipliers
    result: Floats = scaled / scaled.sum(axis=-1, keepdims=True)
    return result


def attempt(
    predict: Callable[[Dataset], Prediction],
    rows: Dataset,
    null: Model,
    bounds: Bounds,
    n_candidates: int = 1,
) -> Attempt:
    """Call `predict` on the rows that it can take, and fall back on `null` for the others."""
    causes = [cause for cause, flagged in rows.faults.items() if flagged.any()]
    usable = ~np.any([np.zeros(len(rows), dtype=bool), *rows.faults.values()], axis=0)
    if not usable.any():
        shape = (n_candidates, len(rows))
        return Attempt(
            Prediction.stack([null.predict_dataset(rows)] * n_candidates),
            np.ones(shape, dtype=bool),
            tuple(causes),
        )
    with collect_notes() as remarks:
        answer = predict(rows.take(np.flatnonzero(usable)) if causes else rows)
    _check_shape(answer, (n_candidates, int(usable.sum())), rows.outcome.n_classes)
    blank = ~np.isfinite(answer.values)
    if answer.probabilities is not None and not np.isfinite(answer.probabilities.sum()):
        blank |= ~np.isfinite(answer.probabilities).all(axis=-1)
    failed = np.ones((n_candidates, len(rows)), dtype=bool)
    failed[:, usable] = blank
    if blank.any():
        causes += remarks or ["the model gave no finite answer"]
    if causes:
        answer = _patched(answer, blank, failed, null.predict_dataset(rows))
    values = answer.values.astype(np.int64) if rows.outcome.classes else answer.values.clip(*bounds)
    said = () if blank.any() else tuple(remarks)
    return Attempt(Prediction(values, answer.probabilities), failed, tuple(causes), said)


def _patched(answer: Prediction, blank: Bools, failed: Bools, null: Prediction) -> Prediction:
    whole = Prediction.stack([null] * len(failed))
    whole.values[~failed] = answer.values[~blank]
    if answer.probabilities is None or whole.probabilities is None:
        return Prediction(whole.values)
    whole.probabilities[~failed] = answer.probabilities[~blank]
    return whole


def _check_shape(answer: Prediction, shape: tuple[int, int], n_classes: int) -> None:
    shares = answer.probabilities
    if answer.values.shape != shape or (shares is not None and shares.shape != (*shape, n_classes)):
        raise ValueError("The method must predict one value per row, and one share per class.")

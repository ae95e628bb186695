"""A fitted pipeline: all that it takes to go from the user's columns to a prediction."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from circumflex.core.arrays import Bools, Floats
from circumflex.core.dataset import Column, Dataset, spell_causes
from circumflex.core.errors import count
from circumflex.core.model import Model
from circumflex.core.prediction import Prediction
from circumflex.core.running import collect_notes
from circumflex.core.state import require, storable
from circumflex.core.step import Step
from circumflex.pipeline.adjustment import Adjustment, adjust


@dataclass(frozen=True)
class Predicted:
    """A prediction for every row. Where `failed`, it is the null model's, for these `causes`."""

    prediction: Prediction
    failed: Bools
    causes: tuple[str, ...] = ()
    remarks: tuple[str, ...] = ()

    def array(self, name: str) -> Floats:
        """One of the prediction's arrays, with NaN in the rows that failed."""
        given = self.prediction.arrays.get(name, np.empty(len(self.failed)))
        return np.where(self.failed, np.nan, given.T).T

    def sentence(self, fate: str) -> str:
        """What the user should know of these rows, if anything. `fate` is that of the failed."""
        causes, remarks = (
            "; ".join(x.rstrip(".") for x in xs) for xs in (self.causes, self.remarks)
        )
        n_failed, rows = int(self.failed.sum()), count(len(self.failed), "row")
        parts = [f"{n_failed:,} of {rows} {fate}: {causes}."] * bool(n_failed)
        return " ".join([*parts, *[f"{remarks}."] * bool(remarks)])


@storable("predictor")
@dataclass(frozen=True, eq=False)
class Predictor:
    """Fitted steps, a model and its adjustments. `design` is the columns that the model sees.

    The `null` model stands in for a row that cannot be predicted.
    """

    steps: list[Step]
    design: tuple[Column, ...]
    model: Model
    null: Model
    adjustments: list[Adjustment]

    def transform(self, data: Dataset) -> Dataset:
        """The user's columns, as the model sees them."""
        design = apply_steps(self.steps, data.without_outcome())
        require(design.x.shape[1] == len(self.design), "the steps do not fit the model")
        return design

    def predict(self, data: Dataset) -> Predicted:
        design = self.transform(data)
        answer = predict_usable_rows(
            lambda rows: self.model.predict_dataset(rows)[np.newaxis],
            design,
            self.null,
            self.adjustments,
        )
        remarks = tuple(filter(None, (spell_causes(design.remarks), *answer.remarks)))
        return Predicted(answer.prediction[0], answer.failed[0], answer.causes, remarks)

    def with_adjustments(self, adjustments: list[Adjustment]) -> Predictor:
        return replace(self, adjustments=adjustments)

    def check_state(self) -> None:
        width = len(getattr(self.model, "columns_", self.design))
        expected = getattr(self.model, "n_features_in_", width)
        require(width == expected == len(self.design), "the model's columns")


def apply_steps(steps: Sequence[Step], data: Dataset) -> Dataset:
    for step in steps:
        data = step.transform(data)
    return data


def predict_usable_rows(
    predict: Callable[[Dataset], Prediction],
    design: Dataset,
    null: Model,
    adjustments: Sequence[Adjustment],
    n_candidates: int = 1,
) -> Predicted:
    """Stacked answers from `predict` for the rows that it can take, and from `null` for others.

    A resample and a shipped model both predict through here.
    """
    causes = [cause for cause, flagged in design.faults.items() if flagged.any()]
    usable = ~np.any([np.zeros(len(design), dtype=bool), *design.faults.values()], axis=0)
    failed = np.ones((n_candidates, len(design)), dtype=bool)
    remarks: list[str] = []
    if usable.any():
        with collect_notes() as remarks:
            answer = predict(design.take(np.flatnonzero(usable)) if causes else design)
        _check_shape(answer, (n_candidates, int(usable.sum())), design.outcome.n_classes)
        failed[:, usable] = blank = answer.blank()
        if blank.any():
            causes, remarks = causes + (remarks or ["the model gave no finite answer"]), []
    if causes or not usable.any():
        whole = Prediction.stack([null.predict_dataset(design)] * n_candidates)
        answer = _patched(whole, ~failed, answer[~blank]) if usable.any() else whole
    answer = answer.with_arrays(values=answer.values.astype(design.outcome.value_type, copy=False))
    answer = adjust(adjustments, answer, design.outcome)
    return Predicted(answer, failed, tuple(causes), tuple(remarks))


def _patched(whole: Prediction, answered: Bools, answers: Prediction) -> Prediction:
    for name, array in answers.arrays.items():
        whole.arrays.setdefault(name, np.full((*answered.shape, *array.shape[1:]), np.nan))
        whole.arrays[name][answered] = array
    return Prediction(**{name: whole.arrays[name] for name in answers.arrays})


def _check_shape(answer: Prediction, shape: tuple[int, int], n_classes: int) -> None:
    shapes = [answer.values.shape, *(array.shape[:2] for array in answer.arrays.values())]
    given = answer.probabilities
    if set(shapes) != {shape} or (given is not None and given.shape[2:] != (n_classes,)):
        raise ValueError("The method must predict one value per row, and one share per class.")

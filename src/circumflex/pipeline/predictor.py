"""A fitted pipeline: all that it takes to go from the user's columns to a prediction."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress

import numpy as np
import pandas as pd

from circumflex.core import expressing, graph
from circumflex.core.arrays import Bools, Floats, Ints
from circumflex.core.dataset import Column, Dataset, counted
from circumflex.core.expressing import Answer, NotExportable, Row
from circumflex.core.graph import MISSING, where
from circumflex.core.model import Model, Prediction
from circumflex.core.notes import Cause, RowTroubles
from circumflex.core.outcome import Outcome
from circumflex.core.running import collect_notes, note
from circumflex.core.state import require, storable
from circumflex.core.step import Step
from circumflex.pipeline.adjustment import Adjustment, adjust


@dataclass(frozen=True)
class Predicted:
    """A prediction for every row. Where `failed`, it is the null model's, for these `causes`."""

    prediction: Prediction
    failed: Bools
    causes: tuple[Cause, ...] = ()
    #: As they were noted, so that a resample's read as those of the final fit do.
    remarks: tuple[Cause | str, ...] = ()

    def array(self, name: str) -> Floats:
        """One of the prediction's arrays, with NaN in the rows that failed."""
        given = self.prediction.arrays.get(name, np.empty(len(self.failed)))
        return np.where(self.failed, np.nan, given.T).T

    def troubles(self) -> RowTroubles:
        """What the user should know of these rows. It is false if there is nothing."""
        remarks = tuple(map(Cause.of, self.remarks))
        return RowTroubles(len(self.failed), int(self.failed.sum()), self.causes, remarks)


@storable("predictor")
@dataclass(frozen=True, eq=False)
class Predictor(Model):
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
        width = (design.low_rank or design.x).shape[1]
        require(width == len(self.design), "the steps do not fit the model")
        return design

    def predict(self, data: Dataset) -> Predicted:
        design = self.transform(data)
        outcome, asked = self._widened(design.outcome)
        answer = predict_usable_rows(
            lambda rows: self.model.predict_dataset(rows)[np.newaxis],
            design if outcome is design.outcome else design.changed(outcome=outcome),
            self.null,
            self.adjustments,
        )
        remarks = (*counted(design.remarks), *answer.remarks)
        prediction = answer.prediction[0]
        if asked.stop is not None:
            outputs = {name: prediction.arrays[name][:, asked] for name in outcome.outputs}
            prediction = prediction.with_arrays(**outputs)
        return Predicted(prediction, answer.failed[0], answer.causes, remarks)

    def predict_dataset(self, data: Dataset) -> Prediction:
        """As a part of another model: NaN for a row that failed, and a note on the cause."""
        # What was remarked on before this part, the whole model's own predictor says.
        predicted = self.predict(data.changed(remarks={}))
        for message in (*predicted.causes, *predicted.remarks):
            note(message)
        if not predicted.failed.any():
            return predicted.prediction
        return Prediction(**{name: predicted.array(name) for name in predicted.prediction.arrays})

    def express(self, row: Row) -> Answer:
        """A row that fails has missing answers."""
        row = replace(row, fails=graph.FALSE)
        for step in self.steps:
            row = replace(step.express(row), data=step.transform(row.data))
        outcome, asked = self._widened(row.data.outcome)
        answer = self.model.express(replace(row, data=replace(row.data, outcome=outcome)))
        for adjustment in self.adjustments:
            answer = adjustment.express(answer, outcome)
        answer = replace(answer, numbers=answer.numbers[asked])
        return answer.map(lambda value: where(row.fails, MISSING, value))

    def _widened(self, outcome: Outcome) -> tuple[Outcome, slice]:
        """What the adjustments need the model to predict, and the part of it that was asked for."""
        wide = outcome
        for adjustment in self.adjustments:
            wide = adjustment.widened(wide)
        n_more = 0 if wide is outcome else len(wide.places) - len(outcome.places)
        return wide, slice(-n_more or None)

    def threshold(self, outcome: Outcome) -> float | None:
        """For two classes, the probability of the positive one from which it is predicted."""
        if outcome.positive_label is None:
            return None
        threshold = 0.5
        for adjustment in self.adjustments:
            threshold = adjustment.threshold(threshold, outcome)
        return threshold

    def as_model(self) -> Model:
        """Itself, or its model where there is nothing around that."""
        return self if self.steps or self.adjustments else self.model

    def with_adjustments(self, adjustments: list[Adjustment]) -> Predictor:
        return replace(self, adjustments=adjustments)

    def check_state(self) -> None:
        require(self.model.takes_width(len(self.design)), "the model's columns")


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
    causes = [replace(cause, rows=rows) for cause, rows in design.faults.items() if rows.any()]
    usable = ~np.any([np.zeros(len(design), dtype=bool), *design.faults.values()], axis=0)
    failed = np.ones((n_candidates, len(design)), dtype=bool)
    remarks: list[Cause | str] = []
    if usable.any():
        with collect_notes() as remarks:
            answer = predict(design.take(np.flatnonzero(usable)) if causes else design)
        _check_shape(answer, (n_candidates, int(usable.sum())), design.outcome.n_classes)
        failed[:, usable] = blank = answer.blank()
        remarks = [_among_all(remark, usable) for remark in remarks]
        if blank.any():
            unanswered = failed.any(axis=0) & usable
            for cause in map(Cause.of, remarks or ["the model gave no finite answer"]):
                causes.append(replace(cause, rows=unanswered) if cause.rows is None else cause)
            remarks = []
    if causes or not usable.any():
        whole = Prediction.stack([null.predict_dataset(design)] * n_candidates)
        answer = _patched(whole, ~failed, answer[~blank]) if usable.any() else whole
    answer = answer.with_arrays(values=answer.values.astype(design.outcome.value_type, copy=False))
    answer = adjust(adjustments, answer, design.outcome)
    return Predicted(answer, failed, tuple(causes), tuple(remarks))


def _among_all(remark: Cause | str, usable: Bools) -> Cause | str:
    """A member's remark on some of the `usable` rows, with their places among all rows."""
    if isinstance(remark, str) or remark.rows is None:
        return remark
    if len(remark.rows) != usable.sum():
        # A user's model may ask its members about rows of its own making.
        return replace(remark, rows=None)
    rows = usable.copy()
    rows[usable] = remark.rows
    return replace(remark, rows=rows)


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


@storable("blend_member")
@dataclass(frozen=True, eq=False)
class Member(Model):
    """A predictor of some of a blend's columns, which are at `positions`."""

    predictor: Predictor
    positions: Ints

    def predict_dataset(self, data: Dataset) -> Prediction:
        return self.predictor.predict_dataset(data.select(self.positions))

    def express(self, row: Row) -> Answer:
        return self.predictor.express(row.select(self.positions))


@storable("blend")
@dataclass(frozen=True, eq=False, repr=False)
class Blend(Model):
    """A weighted mean of the `members`' predictions."""

    members: dict[str, Member]
    member_weights: Floats

    @property
    def weights(self) -> pd.Series:
        """Each member's weight. None is negative, and they sum to one."""
        return pd.Series(self.member_weights, list(self.members), name="weight")

    def predict_dataset(self, data: Dataset) -> Prediction:
        weights = self.member_weights
        members = compress(self.members.values(), weights > 0)
        predictions = (member.predict_dataset(data) for member in members)
        return data.outcome.mean(predictions, weights[weights > 0])

    def express(self, row: Row) -> Answer:
        answers, weights = [], self.member_weights
        for name, member in compress(self.members.items(), weights > 0):
            try:
                answers.append(member.express(row))
            except NotExportable as refusal:
                cause = f"in its member '{name}', {refusal.cause}"
                raise NotExportable(cause, refusal.mend, refusal.reads_words) from None
        return row.answer(expressing.weighted_mean(answers, weights[weights > 0]))

    def member_models(self) -> dict[str, Model]:
        return dict(self.members)

    def verdict(self) -> str:
        return f"Weights: {', '.join(f'{name} {w:.3f}' for name, w in self.weights.items())}."

    def check_state(self) -> None:
        weights = self.member_weights
        require(weights.shape == (len(self.members),) and weights.any(), "the weights")

    def __repr__(self) -> str:
        return f"A weighted mean of {len(self.members)} models. {self.verdict()}"


@storable("stand_ins")
@dataclass(eq=False)
class StandIns(Step):
    """A first step that gives each ignored column, of the training `columns`, one of `values`.

    A row that lacks all the other columns is flagged, unless training `had_empty_rows` like it.
    """

    name = "standIns"

    columns: tuple[Column, ...]
    values: dict[str, float]
    had_empty_rows: bool = True

    @classmethod
    def of(cls, data: Dataset, ignored: list[str]) -> StandIns:
        """The middle value of each, which every formula term can take."""
        positions = [at for at, name in enumerate(data.names) if name in ignored]
        cells = np.sort(data.cells(positions), axis=0)
        middle = cells[(~np.isnan(cells)).sum(axis=0) // 2, np.arange(len(positions))].tolist()
        values = {data.names[at]: value for at, value in zip(positions, middle, strict=True)}
        used = data.cells([at for at, name in enumerate(data.names) if name not in values])
        columns = tuple(column.without_rows() for column in data.columns)
        return cls(columns, values, bool(np.isnan(used).all(axis=1).any()))

    @cached_property
    def _row(self) -> tuple[Floats, Bools]:
        """The stand-ins in their places, and where the other columns go."""
        row = [self.values.get(column.name, np.nan) for column in self.columns]
        return np.array(row), np.array([c.name not in self.values for c in self.columns])

    def transform(self, data: Dataset) -> Dataset:
        if data.n_columns == len(self.columns):
            return data
        given = iter(data.columns)
        row, kept = self._row
        x = np.tile(row, (len(data), 1))
        x[:, kept] = data.dense().x
        columns = [c if c.name in self.values else next(given) for c in self.columns]
        if not self.had_empty_rows:
            empty = np.asarray(np.isnan(x[:, kept]).all(axis=1))
            data = data.flag(empty, Cause.missing("every predictor in use"))
        return replace(data, x=x, columns=tuple(columns))

    def express(self, row: Row) -> Row:
        if row.data.n_columns == len(self.columns):
            return row
        if not self.had_empty_rows:
            row = row.flag([graph.all_of(value.is_missing() for value in row.values)])
        given, stand_ins = iter(row.values), self.values
        return row.with_values(
            graph.constant(stand_ins[c.name]) if c.name in stand_ins else next(given)
            for c in self.columns
        )

"""What follows from a regression's covariance: contrasts, and bounds on risks and effects."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import scipy

from circumflex.analysis.curve_errors import MOST_COEFFICIENTS, CurveErrors
from circumflex.analysis.effects import Response
from circumflex.core.arrays import Floats
from circumflex.core.dataset import Dataset, counted
from circumflex.core.errors import CircumflexError, either, unknown
from circumflex.core.layout import cell
from circumflex.core.method import REGRESSION
from circumflex.core.model import Prediction
from circumflex.core.notes import spell_causes
from circumflex.learners.linear.equation import Equation
from circumflex.learners.linear.least_squares import offset_or_zeros
from circumflex.learners.linear.model import ModelWithErrors
from circumflex.outcomes.survival import Survival
from circumflex.pipeline.adjustment import adjust
from circumflex.pipeline.predictor import Predicted
from circumflex.preprocess.guards import flagged
from circumflex.preprocess.imputers import typical_values
from circumflex.results.coefficients import exponentiated, linear_part, shown_model
from circumflex.results.record import Record
from circumflex.tables.encoding import decode

#: Of the link, for a slope by differences.
_STEP = 1e-4
#: Beyond so many, strata share their baselines' errors, which widens a band a little.
_MOST_STRATA = 32
_N_TYPICAL = 201


def contrast(
    record: Record, first: Any, second: Any, level: float, exponentiate: bool
) -> pd.Series:
    record.shipped.refuse_forecast("A contrast")
    model, positions = linear_part(record.shipped)
    if len(equations := model.equations()) > 1:
        raise CircumflexError(
            "A contrast is within one equation, and this model has one for each class or quantile. "
            f"{either('effect()', 'The effect command')} shows what any model does."
        )
    frame, left_open = _two_rows(record, first, second)
    design = record.predictor.transform(record.schema.rows(frame)).dense()
    new_labels = {
        cause: rows for cause, rows in design.remarks.items() if cause.kind == "new label"
    }
    if troubles := [replace(each, n_rows=0) for each in counted(design.faults | new_labels)]:
        raise CircumflexError(f"There is no such contrast: {spell_causes(troubles)}. Correct that.")
    if design.strata is not None and np.ptp(design.strata):
        raise CircumflexError(
            "Strata have baseline hazards of their own, and no one ratio between them. Give both "
            f"sides the same, or compare their risks with {either('predict_risk()', 'predict')}."
        )
    (equation,), change = equations, (design.x[0] - design.x[1])[positions]
    combined = equation.combined(np.pad(change, (equation.n_constants, 0))[None])
    combined = replace(combined, values=combined.values - np.diff(offset_or_zeros(design)))
    table = combined.table(level)
    if exponentiate:
        table = exponentiated(table, equation.ratio, record.shipped)
    changed = {name for at in positions[change != 0] for name in design.columns[at].sources}
    sides = (
        ", ".join(f"{name} = {cell(value)}" for name, value in s.items()) for s in (first, second)
    )
    name = " against ".join(sides)
    if held := [f"{name} = {cell(frame[name].iloc[0])}" for name in left_open if name in changed]:
        name += f", at the typical {', '.join(held)}"
    return table.iloc[0][["estimate", "lower", "upper", "p"]].rename(name)


def _two_rows(record: Record, first: Any, second: Any) -> tuple[pd.DataFrame, list[str]]:
    """The two sides as rows, and the columns that were left at a typical value in either."""
    known = [column.name for column in record.schema.columns]
    for side in (first, second):
        if not isinstance(side, Mapping) or not side or any(map(np.ndim, side.values())):
            example = either("contrast({'age': 70}, {'age': 50})", "--at age=70 --against age=50")
            raise CircumflexError(f"Each side has one value for some columns, as in {example}.")
        for name in (name for name in side if name not in known):
            raise unknown("predictor", name, known)
    left_open = [
        c.name for c in record.schema.needed if c.name not in first or c.name not in second
    ]
    typical = {}
    if left_open:
        rows = (
            record.made_up_rows(_N_TYPICAL) or record.rows_or_training(None, "A contrast").dense()
        )
        is_label = np.array([column.kind in ("category", "boolean") for column in rows.columns])
        # Rounded, since a made-up value has no claim to its last digits.
        row = rows.with_x(typical_values(rows.x, is_label)[None])
        typical = decode(Dataset(row.x, row.columns), pd.RangeIndex(1)).iloc[0].to_dict()
    return pd.DataFrame([typical | dict(first), typical | dict(second)]), left_open


@dataclass(frozen=True, eq=False)
class Confidence:
    """The delta method, for a `model` that is the one that predicts, and has a covariance."""

    record: Record
    model: ModelWithErrors
    equation: Equation
    curve: CurveErrors | None
    level: float

    @classmethod
    def of(cls, record: Record, level: float) -> Confidence:
        model, need = shown_model(record.shipped), "Confidence bounds"
        if not isinstance(model, ModelWithErrors) or record.schema.outcome.task == "quantiles":
            raise CircumflexError(
                f"{need} need the covariance of a regression, which '{record.shipped.method}' "
                "lacks here. Train 'glm', 'coxph' or 'fineGray', with no selection."
            )
        if model.untested_:
            raise CircumflexError(f"{need} need standard errors. {model.untested_}")
        if len(model.coef_) > MOST_COEFFICIENTS:
            raise CircumflexError(
                f"{need} are given for at most {MOST_COEFFICIENTS} coefficients. Fit fewer terms."
            )
        outcome, curve = record.schema.outcome, None
        if isinstance(outcome, Survival) and (curve := record.curve_errors()) is None:
            mend = "Its file has none: train it again."
            if outcome.has_competing:
                mend = "It has one for each cause. Train 'fineGray' for bounds."
            raise CircumflexError(f"{need} need the errors of the model's baseline hazard. {mend}")
        return cls(record, model, model.equations()[0], curve, level)

    @classmethod
    def of_risks(cls, record: Record, level: float) -> Confidence:
        outcome = record.schema.outcome
        if outcome.n_classes != 2 and not isinstance(outcome, Survival):
            mend = (
                "Use predict_interval()." if outcome.is_among(REGRESSION) else outcome.what_to_ask
            )
            raise CircumflexError(
                f"Bounds on a risk are for two classes or a time to an event, and '{outcome.name}' "
                f"is {outcome.noun}. {mend}"
            )
        return cls.of(record, level)

    def risk_bounds(self, rows: Dataset) -> Floats:
        """(rows, times, 2): the lower and upper bounds of the risk of the event, or the class."""
        design, outcome = self._design(rows), rows.outcome
        is_usable, bounds = ~flagged(design), []
        for time in outcome.times if isinstance(outcome, Survival) else [0.0]:
            at_time = design
            if isinstance(outcome, Survival):
                at_time = replace(design, outcome=replace(outcome, times=(time,)))
            weights, own = self._link_errors(at_time, time)
            margins = np.where(is_usable, self._margins(weights, own[:, None]), np.nan)
            ends = [
                _risk(self._shifted(at_time, np.nan_to_num(m)), at_time)
                for m in (margins, -margins)
            ]
            bounds.append(np.where(np.isnan(margins), np.nan, np.sort(ends, axis=0)).T)
        return np.stack(bounds, axis=1)

    def risk_table(self, predicted: Predicted, rows: Dataset, index: pd.Index) -> pd.DataFrame:
        outcome, (lower, upper) = rows.outcome, self.risk_bounds(rows).reshape(-1, 2).T
        if outcome.classes:
            risks = predicted.array("probabilities")[:, outcome.positive]
        else:
            risks = 1 - predicted.array("survival").ravel()
            labels = [index.to_flat_index(), outcome.places]
            index = pd.MultiIndex.from_product(labels, names=[index.name, "time"])
        return pd.DataFrame({"risk": risks, "lower": lower, "upper": upper}, index)

    def band(
        self, response: Response, average: Callable[[Response], Floats], estimates: Floats
    ) -> tuple[Floats, Floats]:
        """Pointwise, around the `estimates` that an `average` of the `response` gave."""
        gradients = average(_Gradients(**vars(response), confidence=self))
        by_estimate = gradients.reshape(estimates.size, -1)
        margins = self._margins(*np.hsplit(by_estimate, [len(self.equation.values)]))
        margins, outcome = margins.reshape(estimates.shape), response.rows.outcome
        ends = np.array([-margins, margins])
        with np.errstate(all="ignore"):
            # On the scale of the link, so that a bound is a value that the model could give.
            if isinstance(outcome, Survival):
                hazards = -np.log1p(-estimates)
                bent = -np.expm1(-hazards * np.exp(ends / (1 - estimates) / hazards))
            elif outcome.classes:
                odds = scipy.special.logit(estimates) + ends / estimates / (1 - estimates)
                bent = scipy.special.expit(odds)
            elif self.equation.ratio or response.rescale:
                bent = np.where(estimates > 0, estimates * np.exp(ends / estimates), np.nan)
            else:
                bent = estimates + ends
        lower, upper = np.where(np.isfinite(bent), bent, estimates + ends)
        return lower, upper

    def gradients(self, response: Response, x: Floats) -> Floats:
        """For each answer to each row: its slope in every coefficient, then its other errors."""
        design = self._design(Dataset(x, response.rows.columns, outcome=response.rows.outcome))
        outcome, n_constants = design.outcome, self.equation.n_constants
        ends = (response.numbers(self._shifted(design, step)) for step in (_STEP, -_STEP))
        slopes = np.subtract(*ends) / (2 * _STEP)
        weights, own = self._link_errors(
            design, outcome.times[0] if isinstance(outcome, Survival) else 0
        )
        if self.curve is not None:
            strata = np.zeros(len(x), np.int64) if design.strata is None else design.strata
            size = 1 if design.strata is None else _MOST_STRATA
            weights = np.hstack([weights, np.eye(size)[strata % size] * own[:, None]])
        gradients = slopes[:, :, None] * weights[:, None, :]
        if self.equation.cuts:
            # A cut moves only the classes on either side of it, and against the link.
            sides = np.eye(n_constants + 1, n_constants, -1) - np.eye(n_constants + 1, n_constants)
            if slopes.shape[1] > 1:
                gradients[..., :n_constants] = slopes.cumsum(axis=1)[:, None, :-1] * sides
            else:
                gradients[..., 0] = -slopes
        gradients[flagged(design)] = np.nan
        return gradients.reshape(len(x), -1)

    def _design(self, rows: Dataset) -> Dataset:
        design = self.record.predictor.transform(rows).dense()
        return design.with_x(np.where(flagged(design)[:, None], 0, design.x))

    def _link_errors(self, design: Dataset, time: float) -> tuple[Floats, Floats]:
        if self.curve is not None:
            return self.curve.at(self.model, design, time)
        constants = np.ones((len(design), self.equation.n_constants))
        return np.hstack([constants, design.x]), np.zeros(len(design))

    def _margins(self, weights: Floats, others: Floats) -> Floats:
        table = self.equation.combined(weights).table(self.level)
        degrees = table["df"].to_numpy() if "df" in table else self.equation.df
        errors = np.hypot(table["error"].to_numpy(), np.linalg.norm(others, axis=1))
        return np.asarray(errors * scipy.special.stdtrit(degrees, (1 + self.level) / 2))

    def _shifted(self, design: Dataset, shifts: Floats | float) -> Prediction:
        """The prediction, had each row's link been so much greater."""
        moved = replace(design, offset=np.nan_to_num(offset_or_zeros(design)) + shifts)
        predictor = self.record.predictor
        return adjust(predictor.adjustments, predictor.model.predict_dataset(moved), design.outcome)


def bounds_risks(record: Record) -> bool:
    with contextlib.suppress(CircumflexError):
        return Confidence.of_risks(record, 0.95) is not None
    return False


@dataclass(frozen=True, kw_only=True)
class _Gradients(Response):
    """An effect is a weighted sum of answers, so the same sum of their gradients is its own."""

    confidence: Confidence

    def __call__(self, x: Floats) -> Floats:
        return self.confidence.gradients(self, x)


def _risk(prediction: Prediction, data: Dataset) -> Floats:
    if isinstance(data.outcome, Survival):
        return np.asarray(1 - prediction.arrays["survival"][:, 0])
    return prediction.arrays["probabilities"][:, data.outcome.positive]

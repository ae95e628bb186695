"""A model's equation, as a table that can be published."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd

from circumflex.core.arrays import Ints
from circumflex.core.errors import CircumflexError, either, keyword, listing
from circumflex.core.method import FORECAST
from circumflex.core.model import Model
from circumflex.core.step import affine_map
from circumflex.formula.design import Design
from circumflex.learners.linear.model import LinearModel
from circumflex.learners.linear.printing import NO_TESTS_AFTER_SELECTION
from circumflex.methods.selection import SelectedModel
from circumflex.pipeline.predictor import Predictor
from circumflex.results.predicting import TablePredictor

_BEFORE_ADJUSTMENT = (
    "This is the equation before the probabilities are adjusted, so it does not give the model's "
    "predictions."
)


def shown_model(shipped: TablePredictor) -> Model:
    """The model with its adjustments where they can be written in, and with no invalid test."""
    model, reason = _with_adjustments(shipped), _why_no_tests(shipped.predictor)
    if model is None:
        model, reason = inner_model(shipped.predictor.model), _BEFORE_ADJUSTMENT
    if reason and isinstance(model, LinearModel):
        model = model.without_tests(reason)
    whole = shipped.predictor.model
    return replace(whole, model=model) if isinstance(whole, SelectedModel) else model


def inner_model(model: Model) -> Model:
    return model.model if isinstance(model, SelectedModel) else model


def _with_adjustments(shipped: TablePredictor) -> Model | None:
    has_offset = any(isinstance(step, Design) and step.offsets for step in shipped.predictor.steps)
    model = inner_model(shipped.predictor.model)
    for adjustment in shipped.predictor.adjustments:
        folded = adjustment.fold_into(model, shipped.schema.outcome, has_offset)
        if folded is None:
            return None
        model = folded
    return model


def _why_no_tests(predictor: Predictor) -> str:
    """What came before the fit, that its tests would ignore. Empty if nothing."""
    if isinstance(predictor.model, SelectedModel):
        return NO_TESTS_AFTER_SELECTION
    used = {source for column in predictor.design for source in column.sources}
    filled = [name for step in predictor.steps for name in step.filled() if name in used]
    if not filled:
        return ""
    return (
        f"There are no standard errors or p-values: missing values of {listing(filled, 4)} "
        "were filled in, and the usual ones would take those for measured. For tests, use "
        f"{keyword('preprocess', 'multipleImpute')}."
    )


def linear_part(shipped: TablePredictor) -> tuple[LinearModel, Ints]:
    """The model whose coefficients give the predictions, and the design's columns that it has."""
    model, positions = shown_model(shipped), np.arange(len(shipped.predictor.design))
    if isinstance(model, SelectedModel):
        positions, model = model.positions, model.model
    if not isinstance(model, LinearModel) and shipped.schema.outcome.is_among(FORECAST):
        raise CircumflexError(
            f"This forecast has no coefficients. Train 'lm' or 'glm' on lags for some, as in "
            f"{shipped.schema.term.label} ~ lag({shipped.schema.term.label}, 1)."
        )
    if not isinstance(model, LinearModel):
        raise CircumflexError(
            f"The method '{shipped.method}' has no coefficients. "
            f"{either('effect() and explain()', 'The commands effect and explain')} show what any "
            "model does, and 'lm', 'glm' and 'glmnet' give an equation."
        )
    if _with_adjustments(shipped) is None and not shipped.schema.outcome.classes:
        raise CircumflexError(
            "This model's risks are recalibrated in a way that its coefficients cannot hold. Those "
            "of 'fineGray' and 'glmnet' can, and of 'coxph' without competing risks; with an "
            "offset, only after calibrated('intercept'). effect() shows what any model does."
        )
    if _with_adjustments(shipped) is None:
        raise CircumflexError(
            "This model's probabilities are adjusted in a way that no equation can hold. One can "
            "hold calibrated('logistic') for two classes, or with an offset "
            "calibrated('intercept'). effect() shows what any model does."
        )
    return model, positions


def coefficient_table(
    shipped: TablePredictor, level: float, exponentiate: bool, counts: bool
) -> pd.DataFrame:
    model, positions = linear_part(shipped)
    design = tuple(shipped.predictor.design[at] for at in positions)
    factors, shifts = affine_map(shipped.predictor.steps, design)
    if np.isnan(factors).any():
        bent = [column.name for column, a in zip(design, factors, strict=True) if np.isnan(a)]
        raise CircumflexError(
            f"A step has bent or mixed {listing(bent, 4)}, so no coefficient is in the columns' "
            "own units. Write such a term in the formula, use effect(), or see final_model."
        )
    if counts:
        model = model.as_counts()
    tables, term_p = {}, model.term_p_values()
    for equation in model.equations():
        own = equation.unscaled(-shifts / factors, 1 / factors)
        table = own.table(level).filter(["estimate", "error", "lower", "upper", "p", "fmi"])
        if exponentiate:
            table = exponentiated(table, own.ratio, shipped)
        terms = [*own.names[: own.n_constants], *(c.term or c.name for c in design)]
        tables[own.label] = table.assign(term=terms, term_p=[term_p.get(t, np.nan) for t in terms])
    table = next(iter(tables.values())) if len(tables) == 1 else pd.concat(tables)
    positive = shipped.schema.outcome.positive_label
    return table if positive is None else table.rename_axis(columns=f"for '{positive}'")


def exponentiated(table: pd.DataFrame, ratio: str | None, shipped: TablePredictor) -> pd.DataFrame:
    node = shipped.schema.term.node
    if ratio is None and not (node.kind == "log" and len(node.arguments) == 1):
        raise CircumflexError(
            "These coefficients are differences, so their exponentials mean nothing. Leave out "
            f"{keyword('exponentiate', True)}, or model log(y), classes or counts."
        )
    # Where the classes are separated, a bound is rightly infinite.
    with np.errstate(over="ignore"):
        return table.drop(columns="error").assign(**np.exp(table[["estimate", "lower", "upper"]]))


def spline_knots(predictor: Predictor) -> dict[str, list[float]]:
    designs = (step for step in predictor.steps if isinstance(step, Design))
    return {term: knots.tolist() for design in designs for term, knots in design.knots.items()}

"""From a method and a formula to one that forecasts."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError, keyword
from circumflex.core.method import FORECAST
from circumflex.forecasting.forecasters import Forecaster, Framing, Recursion
from circumflex.forecasting.ratios import Ratios
from circumflex.formula.formula import Formula
from circumflex.formula.lags import has_lag, with_lags_as_columns
from circumflex.intake.training_data import TrainingData
from circumflex.metrics.metric import resolve_metrics
from circumflex.outcomes.series import Series, series_outcome
from circumflex.pipeline.pipeline import Pipeline
from circumflex.preprocess.imputers import MedianImpute
from circumflex.preprocess.recipe import choose_steps
from circumflex.resampling.control import TrainControl
from circumflex.workflows.planning import ModelSpec, naming_mends, plan

#: More rows than this, of origins and steps, gained nothing on a few hundred series.
USUAL_ROWS = 20_000
#: A wilder miss would sway a fit of the median. For the mean, nearly all must count in full.
_LIMIT_FOR_MEDIAN, _LIMIT_FOR_MEAN = 4.0, 30.0

_OF_ABSOLUTE_ERRORS = ("MASE", "WAPE", "MAE", "MAPE")

#: How the series become a regression, and the formula for that.
Framed = tuple[Framing, Formula]


def as_asked(training: TrainingData, spec: ModelSpec) -> ModelSpec:
    """For `train`: the formula's own terms, and only the steps that the user named."""
    if not isinstance(training.data.outcome, Series):
        return spec
    return forecaster(training, spec, by_formula(training), chooses_steps=False)


def as_suited(
    training: TrainingData, spec: ModelSpec, metric: Any, chooses_steps: bool
) -> ModelSpec:
    """For `compare`: with lags of our own, unless the formula has the user's."""
    if not isinstance(training.data.outcome, Series):
        return spec
    if has_own_lags(training.formula):
        return forecaster(training, spec, by_formula(training), chooses_steps)
    return forecaster(training, spec, by_ratios(aimed_at(training, metric)), chooses_steps)


def aimed_at(training: TrainingData, metric: Any) -> TrainingData:
    """With an outcome whose mean is forecast, unless the `metric` is of absolute errors."""
    outcome = series_outcome(training.data)
    of_mean = resolve_metrics(metric, outcome)[0].name not in _OF_ABSOLUTE_ERRORS
    outcome = replace(outcome, of_mean=of_mean)
    data, schema = (
        replace(training.data, outcome=outcome),
        replace(training.schema, outcome=outcome),
    )
    return replace(training, data=data, schema=schema)


def by_formula(training: TrainingData) -> Framed:
    formula, lags = with_lags_as_columns(training.formula)
    sources = tuple(name for name in formula.sources if name not in {lag.name for lag in lags})
    return Recursion(sources, lags, training.schema.term), formula


def by_ratios(training: TrainingData, n_rows: int = USUAL_ROWS) -> Framed:
    """Lags of our own, with the formula's terms other than its lags, the time and the series."""
    data, outcome = training.data, series_outcome(training.data)
    terms = tuple(
        term
        for term in training.formula.terms
        if not any(map(has_lag, term))
        and not all(each.column_name in (outcome.time, *outcome.series) for each in term)
    )
    formula = replace(training.formula, terms=terms, offsets=(), intercept=True)
    amounts = {column.name for column in data.columns if column.kind in ("number", "boolean")}
    moving = tuple(name for name in formula.sources if name in amounts - {outcome.time})
    limit = _LIMIT_FOR_MEAN if outcome.of_mean else _LIMIT_FOR_MEDIAN
    return Ratios(tuple(formula.sources), moving, limit, n_rows), formula


def has_own_lags(formula: Formula) -> bool:
    """Whether the user has said how the past comes in."""
    return any(map(has_lag, formula.variables)) or bool(formula.offsets)


def forecaster(
    training: TrainingData, spec: ModelSpec, framed: Framed, chooses_steps: bool = True
) -> ModelSpec:
    """A method for numbers goes inside a `Forecaster`, with its steps. Others stay as they are."""
    refuse_monotone(spec.monotone)
    if set(FORECAST) <= set(spec.able):
        if spec.preprocess and not chooses_steps:
            raise CircumflexError(
                f"'{spec.method.name}' reads only the series' own past, so {keyword('preprocess')} "
                "has nothing to work on. Leave it out."
            )
        return replace(spec, preprocess=None)
    framing, formula = framed
    rows = framing.rows(training.data)
    formula = _with_made_columns(formula, rows) if isinstance(framing, Ratios) else formula
    if not formula.terms and not spec.method.needs_no_predictors:
        name = training.schema.term.label
        raise CircumflexError(
            f"'{spec.method.name}' has nothing to go by. Give it lags, as in "
            f"{name} ~ lag({name}, 1), or use 'ets', or auto, which makes its own."
        )
    steps = spec.preprocess
    if chooses_steps:
        steps = choose_steps(steps, spec.method, rows, formula)
        steps += [] if spec.method.missing_values or not framing.sources else [MedianImpute()]
    plain = replace(training, data=rows, formula=formula, control=TrainControl())
    with naming_mends(spec.method, rows.outcome):
        tuned = plan(plain, ModelSpec(spec.method, steps), None)
        if spec.method.max_predictors:
            tuned.check(rows, {})
    pipeline = tuned.inner
    assert isinstance(pipeline, Pipeline)
    return replace(spec, method=Forecaster(pipeline, framing), preprocess=None)


def refuse_monotone(rules: Any) -> None:
    if rules:
        raise CircumflexError(
            f"A forecast cannot keep to {keyword('monotone')}, since a column also acts through "
            "the later periods' lags. Leave it out."
        )


def _with_made_columns(formula: Formula, rows: Dataset) -> Formula:
    made = Formula.of_columns([name for name in rows.names if name not in formula.sources])
    return replace(formula, terms=(*made.terms, *formula.terms))

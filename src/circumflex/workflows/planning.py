"""From the user's choice of method to a tuned pipeline, with every refusal made before any fit."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError, control_of, keyword, listing
from circumflex.core.method import CLASSIFICATION, Method, Params
from circumflex.core.notes import Note
from circumflex.core.outcome import Outcome, OutcomeKind
from circumflex.core.running import collect_notes
from circumflex.core.step import Step, StepChain
from circumflex.engine.history import Unable, Unsuited, require_ability
from circumflex.engine.recipes import Adjusted, Tuned, with_searches
from circumflex.engine.workers import isolated
from circumflex.intake.training_data import TrainingData
from circumflex.methods.registry import BUILT_IN, get_method
from circumflex.metrics.metric import Metric, resolve_metrics, score_one
from circumflex.metrics.predicted_rows import PredictedRows
from circumflex.outcomes.survival import TIMES_TO_EVENT
from circumflex.pipeline.adjustment import Bounds
from circumflex.pipeline.pipeline import Pipeline, UnusableRows
from circumflex.pipeline.probabilities import Shift
from circumflex.preprocess.recipe import PreprocessChain
from circumflex.resampling.control import TrainControl
from circumflex.search import candidates
from circumflex.search.base import Search
from circumflex.search.searches import BayesSearch, GridSearch, Race, RandomSearch
from circumflex.workflows.monotone import monotone_step, read_rules

_SEARCHES: dict[str, type[Search]] = {
    "grid": GridSearch,
    "random": RandomSearch,
    "race": Race,
    "bayes": BayesSearch,
}


@dataclass(frozen=True)
class ModelSpec:
    """The keywords that say what to fit."""

    method: Method
    preprocess: Any = None
    tune_length: Any = None
    tune_grid: Any = None
    params: Any = None
    monotone: Any = None

    @property
    def able(self) -> tuple[OutcomeKind, ...]:
        """The kinds of outcome that the method can predict with these `params`."""
        return self.method.tasks_with(self.params if isinstance(self.params, dict) else {})


def choose_metric(metric: Any, training: TrainingData, probabilities: bool) -> Any:
    """The user's `metric`, or else the outcome's own, whose reason joins the notes."""
    if metric is not None:
        return metric
    names, reason = training.data.outcome.default_metrics(training.data.y, probabilities)
    if reason and training.resamples.method != "none":
        training.notes.append(Note.remark(reason))
    return names


def plan(
    training: TrainingData, spec: ModelSpec, metric: Any, last_steps: tuple[Step, ...] = ()
) -> Tuned:
    method, control, data = spec.method, training.control, training.data
    _check_strata(training)
    if rules := read_rules(spec.monotone, training.schema):
        require_ability(method, f"keep to {keyword('monotone')}", lambda each: each.monotone)
    # A forecast's steps are within its method, since they follow the lags.
    chain = StepChain() if data.series is not None else _chain(training, spec, rules, last_steps)
    parameters = candidates.KnownParameters(method, chain.parameters)
    fixed = parameters.checked({} if spec.params is None else spec.params)
    search = _search(training, spec, parameters, fixed)
    metrics = resolve_metrics(metric, data.outcome, method.probabilities)
    if clashes := [metric.name for metric in metrics if metric.name in parameters.known]:
        raise CircumflexError(
            f"{listing(clashes)} names a metric and a parameter. Rename the metric."
        )
    # A search within the method, as in a stack or in gafs, goes by the same metric.
    method = with_searches(method, lambda inner: replace(inner, metrics=metrics[:1]))
    fitted = _with_adjustments(Pipeline(method, chain, fixed), control, data.outcome)
    _require_abilities(training, method, metrics)
    _try_metrics(metrics, data)
    return Tuned(fitted, search, metrics, control.selection, training.seed)


@contextmanager
def naming_mends(method: Method, outcome: Outcome) -> Iterator[None]:
    """Add to a refusal what would mend it, which the engine cannot know."""
    try:
        yield
    except Unable as error:
        others = _methods_that(error.can, outcome)
        mend = f"These can: {others}." if others else "Nor can any other. Leave that out."
        raise Unsuited(f"{error.marked} {mend}") from None
    except UnusableRows as error:
        mend = "Correct those rows, leave them out, or change the term"
        if any(cause.kind == "missing" for cause in error.causes):
            imputer = keyword("preprocess", "medianImpute")
            kinds = "'knnImpute', 'bagImpute', or 'multipleImpute' for valid tests"
            mend = f"Impute with {imputer} (or {kinds}), or drop those rows"
            others = _methods_that(lambda each: each.missing_values, outcome)
            if others and not method.missing_values:
                mend += f", or use a method that takes missing values: {others}"
        raise Unsuited(f"{error.marked} {mend}.") from None


def _chain(
    training: TrainingData, spec: ModelSpec, rules: dict[str, int], last_steps: tuple[Step, ...]
) -> PreprocessChain:
    method, control, data = spec.method, training.control, training.data
    chain = PreprocessChain(
        spec.preprocess,
        training.formula.step(data, method),
        sampling=control.sampling,
        takes_missing=method.missing_values,
        last_steps=last_steps,
        has_worded=any(column.worded for column in data.columns),
    )
    if rules:
        chain.last_steps += (monotone_step(rules, training, chain.requested),)
    return chain


def _search(
    training: TrainingData, spec: ModelSpec, parameters: candidates.KnownParameters, fixed: Params
) -> Search:
    kind = training.control.search
    kind = _SEARCHES[kind] if isinstance(kind, str) else kind
    search: Search = kind() if isinstance(kind, type) else kind
    length = None if spec.tune_length is None else candidates.check_tune_length(spec.tune_length)
    ranges = candidates.explicit_ranges(spec.tune_grid, parameters, fixed)
    if ranges and not search.draws:
        raise CircumflexError(
            "A Range is drawn from, and this search tries a grid. Give a list of values, or use "
            f"{control_of(search='random')} or {keyword('search', 'bayes')}."
        )
    given = None if ranges else spec.tune_grid
    grid = None if given is None else candidates.explicit_grid(given, parameters, fixed)
    if training.resamples.method != "none":
        return search.within(grid or search.grid, ranges or search.ranges, length or search.length)
    if ranges or len(grid or ()) > 1 or (length or 1) > 1:
        raise CircumflexError(
            f"With {control_of('none')} there are no scores to choose a candidate by. Give one "
            f"value for each parameter, or resample, as with {control_of('cv')}."
        )
    return GridSearch(grid or [{}])


def _with_adjustments(pipeline: Pipeline, control: TrainControl, outcome: Outcome) -> Method:
    if control.prediction_bounds:
        bounds = Bounds(*control.prediction_bounds)
        bounds.check(outcome)
        pipeline = replace(pipeline, bounds=bounds)
    if control.sampling:
        subject = f"{keyword('sampling')} evens out classes"
        outcome.require(CLASSIFICATION, subject, "Leave it out of a regression.")
        if pipeline.probabilities:
            return Adjusted(pipeline, Shift())
    return pipeline


def _check_strata(training: TrainingData) -> None:
    groups, is_resampled = training.schema.column_for("groups"), len(training.resamples) > 0
    for stratum in training.formula.strata:
        subject = f"{stratum.label} gives each stratum a baseline hazard"
        training.data.outcome.require(TIMES_TO_EVENT, subject, "Write factor() in its place.")
        if stratum.node.sources == (groups,) and is_resampled:
            raise CircumflexError(
                f"With {keyword('groups', groups)}, every held-out row is of a stratum that its "
                f"fit never saw, and has no baseline hazard. Leave out {stratum.label} to score "
                f"new values of '{groups}', or {keyword('groups')} to score those that it knows."
            )


def _require_abilities(training: TrainingData, method: Method, metrics: tuple[Metric, ...]) -> None:
    formula, outcome = training.formula, training.data.outcome
    of_chances = [metric.name for metric in metrics if metric.needs_probabilities]
    chances = f"give the probabilities that {listing(of_chances)} needs"
    wanted = f"predict {outcome.noun}, as '{outcome.name}' needs"
    needs: list[tuple[object, str, Callable[[Method], bool]]] = [
        (True, wanted, lambda m: outcome.is_among(m.tasks)),
        (of_chances, chances, lambda m: m.probabilities),
    ]
    # A forecast's formula is for the regression within its method, which has been checked.
    if training.data.series is None:
        needs[1:1] = [
            (formula.offsets, "use an offset", lambda m: m.offset),
            (formula.strata, "use strata()", lambda m: m.strata),
            (not formula.intercept, "leave out the intercept", lambda m: m.optional_intercept),
            (not formula.terms, "fit with no predictors", lambda m: m.needs_no_predictors),
        ]
    for needed, action, can in needs:
        if needed:
            require_ability(method, action, can)


def _methods_that(can: Callable[[Method], bool], outcome: Outcome) -> str:
    methods = [each for each in map(get_method, BUILT_IN) if each.uses_predictors]
    return ", ".join(each.name for each in methods if outcome.is_among(each.tasks) and can(each))


def _try_metrics(metrics: tuple[Metric, ...], data: Dataset) -> None:
    """A user's function that fails should do so now, not after the last fit."""
    if own := [metric for metric in metrics if not metric.built_in]:
        guesses = data.outcome.null_model(data).predict_dataset(data)
        # Guesses that are all alike would trip a function that is sound for real ones.
        guesses.values[:] = np.roll(data.outcome.main_part(data.y), 1)
        with isolated(), collect_notes():
            score_one(own, PredictedRows(data.outcome, data.y, guesses, data.weights))

"""From a study and a choice of method to a trial, with every refusal made before any fit."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError, count, listing
from circumflex.core.method import Method, Params
from circumflex.core.outcome import OutcomeKind
from circumflex.core.running import collect_notes
from circumflex.core.seeds import derive_seed
from circumflex.methods.registry import BUILT_IN, get_method
from circumflex.metrics.answers import Answers
from circumflex.metrics.metric import Metric, resolve_metrics, score_one
from circumflex.preprocess.recipe import Recipe
from circumflex.tuning import grids
from circumflex.tuning.experiment import WHOLE, Experiment
from circumflex.tuning.isolation import isolated
from circumflex.tuning.jobs import fit_groups
from circumflex.tuning.trial import Trial
from circumflex.tuning.workspace import UnusableRows, Workspace
from circumflex.workflows.training_data import TrainingData


class Unsuited(CircumflexError):
    """A method cannot take this data. In a comparison, the other methods go on."""


@dataclass(frozen=True)
class Choice:
    """The keywords that say what to fit and how to score it."""

    method: Method
    preprocess: Any = None
    metric: Any = None
    tune_length: Any = None
    tune_grid: Any = None
    params: Any = None

    @property
    def able(self) -> tuple[OutcomeKind, ...]:
        """The tasks that the method can do with these `params`."""
        return self.method.tasks_with(self.params if isinstance(self.params, dict) else {})


def plan(study: TrainingData, choice: Choice) -> Trial:
    method, control, data = choice.method, study.control, study.data
    terms = study.formula.step(data, categories=method.categories)
    recipe = Recipe(
        choice.preprocess, terms, sampling=control.sampling, takes_missing=method.missing_values
    )
    vocabulary = grids.Vocabulary(method, recipe.parameters)
    fixed = vocabulary.checked({} if choice.params is None else choice.params)
    given = choice.tune_grid
    explicit = None if given is None else grids.explicit_grid(given, vocabulary, fixed)
    metrics = resolve_metrics(choice.metric, data.outcome, method.probabilities)
    if clashes := [metric.name for metric in metrics if metric.name in vocabulary.known]:
        raise CircumflexError(
            f"{listing(clashes)} names a metric and a parameter. Rename the metric."
        )
    _refuse_conflicts(study, recipe)
    _require_abilities(study, method, metrics)
    _try_metrics(metrics, data)
    for_scores = any(metric.needs_probabilities for metric in metrics)
    experiment = Experiment(
        data,
        recipe,
        method,
        study.resamples,
        fixed=fixed,
        seed=study.seed,
        needs_probabilities=for_scores or bool(control.sampling and method.probabilities),
        sampling=control.sampling,
        bounds=control.prediction_bounds or (None, None),
    )
    workspace = Workspace(experiment)
    # What the steps remark on here, they say again at the refit.
    with isolated(), collect_notes():
        candidates = _candidates(workspace, study, choice.tune_length, explicit)
        workspace.experiment = replace(experiment, candidates=candidates)
        _check_candidates(workspace)
    return Trial(workspace, metrics, control.selection, race=control.search == "race")


def _refuse_conflicts(study: TrainingData, recipe: Recipe) -> None:
    if study.resamples.method == "oob" and recipe.names:
        raise CircumflexError(
            "Out-of-bag scores would leak with preprocess=, because the steps would learn from "
            "every row. Use TrainControl('cv')."
        )
    if study.control.prediction_bounds and study.data.outcome.classes:
        raise CircumflexError("prediction_bounds is for regression. Leave it out.")
    if study.control.sampling and not study.data.outcome.classes:
        raise CircumflexError(
            "sampling= evens out classes, and this is a regression. Leave it out."
        )


def _require_abilities(study: TrainingData, method: Method, metrics: tuple[Metric, ...]) -> None:
    data, formula = study.data, study.formula
    problem = data.outcome.kind
    kind = "a number" if problem == "regression" else f"{data.outcome.n_classes:,} classes"
    hungry = [metric.name for metric in metrics if metric.needs_probabilities]
    needs: list[tuple[object, str, Callable[[Method], bool]]] = [
        (True, f"predict {kind}, as '{data.outcome.name}' needs", lambda m: problem in m.tasks),
        (data.weights is not None, "use weights", lambda m: m.weights),
        (formula.offsets, "use an offset", lambda m: m.offset),
        (not formula.intercept, "leave out the intercept", lambda m: m.optional_intercept),
        (not formula.terms, "fit with no predictors", lambda m: m.needs_no_predictors),
        (study.resamples.method == "oob", "give out-of-bag scores", lambda m: m.out_of_bag),
        (hungry, f"give the probabilities that {listing(hungry)} needs", lambda m: m.probabilities),
    ]
    for needed, action, can in needs:
        if needed and not can(method):
            raise Unsuited(
                f"The method '{method.name}' cannot {action}. "
                f"These can: {_methods_that(can, problem)}."
            )


def _methods_that(can: Callable[[Method], bool], problem: OutcomeKind) -> str:
    methods = [get_method(name) for name in BUILT_IN if name != "null"]
    return ", ".join(each.name for each in methods if problem in each.tasks and can(each))


def _try_metrics(metrics: tuple[Metric, ...], data: Dataset) -> None:
    """A user's function that fails should do so now, not after the last fit."""
    if own := [metric for metric in metrics if not metric.built_in]:
        guesses = data.outcome.null_model(data).predict_dataset(data)
        # Guesses that are all alike would trip a function that is sound for real ones.
        guesses.values[:] = np.roll(data.y, 1)
        with isolated(), collect_notes():
            score_one(own, Answers(data.outcome, data.y, guesses, data.weights))


def _candidates(
    workspace: Workspace, study: TrainingData, length: Any, explicit: list[Params] | None
) -> list[Params]:
    length = None if length is None else grids.check_tune_length(length)
    random = study.control.search == "random"
    if study.resamples.method == "none":
        if len(explicit or ()) > 1 or (length or 1) > 1:
            raise CircumflexError(
                "With TrainControl('none') there are no scores to choose a candidate by. Give one "
                "value for each parameter, or resample, as with TrainControl('cv')."
            )
        return explicit or [{}]
    if explicit is None:
        design = _design(workspace, {})
        length = length or grids.DEFAULT_TUNE_LENGTH
        return grids.generated_grid(workspace.experiment, design, length, random)
    if random and length:
        rng = np.random.default_rng(derive_seed(study.seed, "grid"))
        return [explicit[at] for at in sorted(rng.permutation(len(explicit))[:length])]
    return explicit


def _design(workspace: Workspace, candidate: Params) -> Dataset:
    """The whole training table, as the method will see it."""
    experiment = workspace.experiment
    try:
        design = workspace.prepare(WHOLE, experiment.settings(candidate)).train
    except UnusableRows as error:
        raise Unsuited(f"{error} {_mend(str(error), experiment)}") from None
    most = experiment.method.max_predictors
    if most is not None and design.n_columns > most:
        raise Unsuited(
            f"The method '{experiment.method.name}' takes at most {count(most, 'column')}, and "
            f"the formula makes {design.n_columns:,}. Name fewer predictors, or use 'earth'."
        )
    return design


def _mend(faults: str, experiment: Experiment) -> str:
    if "is missing" not in faults:
        return "Correct those rows, leave them out, or change the term."
    mend = "Impute with preprocess='medianImpute' (or 'knnImpute', 'bagImpute'), or drop those rows"
    if experiment.method.missing_values:
        return f"{mend}."
    others = _methods_that(lambda each: each.missing_values, experiment.data.outcome.kind)
    return f"{mend}, or use a method that takes missing values: {others}."


def _check_candidates(workspace: Workspace) -> None:
    experiment = workspace.experiment
    for group in fit_groups(experiment, range(len(experiment.candidates))):
        design = _design(workspace, experiment.candidates[group[0]])
        for position in group:
            try:
                experiment.method.check(design, experiment.params(experiment.candidates[position]))
            except CircumflexError as error:
                raise Unsuited(*error.args) from None

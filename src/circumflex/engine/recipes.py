"""Methods that learn from held-out predictions: a tuned method, and an adjusted one.

Like any method, a recipe has a `fit` that gives a finished model, so it can be a part of any other.
Its `run` does the same on given resamples, and also gives the scores that the model earns there.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self, cast

import numpy as np

from circumflex.core.composite import Composite, Wrapper
from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError, control_of, keyword
from circumflex.core.method import Method, Params
from circumflex.core.model import FitOptions, Model
from circumflex.core.notes import REFIT, Note, cause_of, spell_params
from circumflex.core.running import clock, collect_notes, note
from circumflex.core.state import storable
from circumflex.engine.experiment import Experiment, no_resamples, own_folds
from circumflex.engine.history import History, require_ability
from circumflex.engine.optimism import memorises_classes, training_rows_to_score
from circumflex.engine.runner import RunOptions, Start, rerun, run, with_outputs
from circumflex.engine.scoring import Scoreboard, rescored, score_and_choose, usual_metrics
from circumflex.engine.workers import isolated
from circumflex.metrics.metric import Metric
from circumflex.metrics.predicted_rows import PredictedRows
from circumflex.pipeline.adjustment import Adjustment, adjusted_rows, including, learn_in_turn
from circumflex.pipeline.pipeline import WHOLE, Pipeline
from circumflex.pipeline.predictor import Predictor
from circumflex.resampling.splits import Resamples
from circumflex.search.base import Search
from circumflex.search.searches import GridSearch

_BOOTSTRAPS = ("boot", "boot632", "optimism_boot")
_FOLDS_FOR_A_BOOTSTRAP = 10


@dataclass(frozen=True)
class Trial:
    """A `recipe` that has been through the resamples: its held-out predictions and scores."""

    recipe: Recipe
    history: History
    board: Scoreboard

    def finish(self) -> Fit:
        """With the fit to all rows."""
        raise NotImplementedError

    def with_outputs(self, threads: int) -> Self:
        return replace(self, history=with_outputs(self.history, [self.board.chosen], threads))

    def predictions(self, resample: int | None = None) -> PredictedRows:
        """The held-out predictions of the chosen candidate, with its adjustments."""
        return self._adjusted.predictions(self.board.chosen, resample)

    @cached_property
    def _adjusted(self) -> History:
        return self.history.adjusted(np.array([self.board.chosen]))


@dataclass(frozen=True)
class Fit(Trial):
    """What a run gives. `chosen` is the recipe with every choice made.

    A blend's scores allow for its choices, and `optimism` is what that took off the first one.
    `leaderboard` has a row for each model that `auto` tried.
    """

    predictor: Predictor
    chosen: Recipe
    notes: list[Note]
    optimism: float = 0.0
    leaderboard: list[dict[str, Any]] | None = None

    def finish(self) -> Fit:
        return self

    def pass_on_notes(self) -> None:
        """As a part of another fit, say to that one's run what the fit to all rows noted."""
        for each in self.notes:
            if each.resample == REFIT:
                note(each.text)

    @cached_property
    def experiment(self) -> Experiment:
        """The chosen recipe on the same rows and resamples."""
        pipeline, adjustments = self.chosen.unwrapped()
        return replace(self.history.experiment, pipeline=pipeline, adjustments=adjustments)


class Recipe(Composite):
    """A method that holds the values of its own parameters, and resamples its parts."""

    shared = ()

    def run(self, data: Dataset, resamples: Resamples, options: RunOptions) -> Fit:
        """Fit all of `data`, and score that on the `resamples`.

        If there are none, and it has something to choose, it draws folds of its own.
        """
        raise NotImplementedError

    def fit(self, data: Dataset, params: Params, options: FitOptions) -> Model:
        recipe = self.ready(params, options.seed)
        fit = recipe.run(data, no_resamples(data), RunOptions(options.threads))
        fit.pass_on_notes()
        return fit.predictor.as_model()

    def with_params(self, params: Params) -> Self:
        """A copy in which these parameters are fixed."""
        return self.with_parts(lambda part: fixing(part, params))

    def ready(self, params: Params, seed: int) -> Self:
        """A copy for one fit as a part of something else, which gives it these and its seed."""
        fixed = self.with_params(params)
        return cast(Self, with_searches(fixed, lambda each: replace(each, seed=seed)))

    def unwrapped(self) -> tuple[Pipeline, list[Adjustment]]:
        """What the runner fits to a resample, and what is then learned from its predictions."""
        return Pipeline(self), []

    def complete(self, params: Params) -> Params:
        return params

    def complexity(self, params: Params) -> tuple[Any, ...]:
        return ()


@storable("tuned")
@dataclass(frozen=True, eq=False, repr=False)
class Tuned(Recipe, Wrapper):
    """The `inner` method, with a `search` for its best candidate by the first of the `metrics`.

    Without any, it takes the outcome's usual ones. `selection` is the rule that chooses.
    """

    inner: Method
    search: Search = field(default_factory=GridSearch)
    metrics: tuple[Metric, ...] = ()
    selection: str = "best"
    seed: int = 0

    @property
    def only_candidate(self) -> Params | None:
        """None where there may be several to choose among."""
        grid = self.search.grid
        return grid[0] if type(self.search) is GridSearch and grid and len(grid) == 1 else None

    def run(self, data: Dataset, resamples: Resamples, options: RunOptions) -> Fit:
        if resamples.method == "none" and self.only_candidate is None:
            resamples = own_folds(data, self.seed)
        (history,) = run([self.start(data, resamples)], options)
        return self.finish(history, options.threads)

    def start(self, data: Dataset, resamples: Resamples, **changes: Any) -> Start:
        """The first half of `run`, so that several can share one pool. It makes every refusal.

        `changes` are to the fields of the `Experiment`.
        """
        pipeline, adjustments = unwrapped(self.inner)
        metrics = self.metrics or usual_metrics(data, self.probabilities)
        _require_able(pipeline, data, resamples)
        outputs = any(metric.needs_probabilities for metric in metrics)
        in_sample = training_rows_to_score(resamples, metrics, pipeline)
        experiment = Experiment(
            data, resamples, pipeline, adjustments, self.seed, outputs, in_sample
        )
        with isolated(), collect_notes():
            history = _with_implied_params(History.begin(replace(experiment, **changes), metrics))
            if (proposal := self.search.propose(history)) is None:
                raise CircumflexError(f"{type(self.search).__name__} proposed no candidate.")
            history.check_candidates(proposal.candidates)
        return Start(self.search, history, proposal)

    def finish(self, history: History, threads: int) -> Fit:
        """The second half: choose a candidate, and fit it to all rows."""
        board, notes = score_and_choose(history, self.selection)
        params, started = _refit_params(history, board.chosen), clock()
        try:
            with isolated(), collect_notes() as messages:
                predictor = history.experiment.fit(params, threads=threads)
        except Exception as error:
            spelled = f" with {spell_params(params)}" if params else ""
            raise CircumflexError(
                f"The final fit of '{self.name}'{spelled} failed. {cause_of(error)}"
            ) from error
        finally:
            history.experiment.release()
        notes += [Note("warning", str(message), REFIT) for message in messages]
        recipe = self.as_run(history)
        candidate = {name: params[name] for name in board.candidates[board.chosen]}
        chosen = replace(recipe, inner=fixing(recipe.inner, params), search=GridSearch([candidate]))
        fit = Fit(recipe, history, board, predictor, chosen, notes)
        fit = _with_learned(fit, predictor.adjustments, history.experiment.adjustments, threads)
        history.log.n_fits += 1
        history.log.seconds += clock() - started
        return fit

    def as_run(self, history: History) -> Tuned:
        """With the parameters fixed that its method read from the rows of `history`."""
        return replace(self, inner=fixing(self.inner, history.pipeline.params))

    def with_params(self, params: Params) -> Self:
        if not params:
            return self
        return replace(self, inner=fixing(self.inner, params), search=self.search.without(params))

    def unwrapped(self) -> tuple[Pipeline, list[Adjustment]]:
        if self.only_candidate is None:
            return super().unwrapped()
        return unwrapped(fixing(self.inner, self.only_candidate))

    def check(self, data: Dataset, params: Params) -> None:
        self.with_params(params).start(data, no_resamples(data))


@storable("adjusted")
@dataclass(frozen=True, eq=False, repr=False)
class Adjusted(Recipe, Wrapper):
    """The `inner` method, and then the `adjustment`, learned from its held-out predictions."""

    inner: Method
    adjustment: Adjustment

    def run(self, data: Dataset, resamples: Resamples, options: RunOptions) -> Fit:
        self.adjustment.check(data.outcome)
        fit = as_recipe(self.inner).run(data, resamples, options)
        return adjust_fit(fit, self.adjustment, options.threads)

    def unwrapped(self) -> tuple[Pipeline, list[Adjustment]]:
        pipeline, adjustments = unwrapped(self.inner)
        return pipeline, including(adjustments, self.adjustment)


def adjust_fit(fit: Fit, adjustment: Adjustment, threads: int) -> Fit:
    """The second half of `Adjusted.run`. Each score is with it as learned from other rows."""
    if fit.history.n_resamples:
        fit = fit.with_outputs(threads)
    adjustments = including(fit.predictor.adjustments, adjustment)
    first = adjustments.index(adjustment)
    fit = _with_learned(fit, adjustments[:first], adjustments[first:], threads)
    experiment, learned = fit.history.experiment, fit.predictor.adjustments[first]
    experiment = replace(experiment, adjustments=including(experiment.adjustments, adjustment))
    history = fit.history.changed(experiment=experiment)
    return replace(
        fit,
        history=history,
        board=rescored(fit.board, history),
        recipe=Adjusted(fit.recipe, adjustment),
        chosen=Adjusted(fit.chosen, learned if adjustment.is_a_choice else adjustment),
    )


def as_recipe(method: Method) -> Recipe:
    """Any method as one that can be scored, with its parameters as they are."""
    return method if isinstance(method, Recipe) else Tuned(method, GridSearch([{}]))


def fixing(method: Method, params: Params) -> Pipeline | Recipe:
    """Any method as one that holds these values of its parameters."""
    holder = method if isinstance(method, Pipeline | Recipe) else Pipeline(method)
    return holder.with_params(params)


def unwrapped(method: Method) -> tuple[Pipeline, list[Adjustment]]:
    """As `Recipe.unwrapped`, for any method."""
    if isinstance(method, Recipe):
        return method.unwrapped()
    return method if isinstance(method, Pipeline) else Pipeline(method), []


def with_searches(method: Any, change: Callable[[Tuned], Tuned]) -> Any:
    """A copy of a method in which every search is changed, at whatever depth."""
    if isinstance(method, Composite):
        method = method.with_parts(lambda part: with_searches(part, change))
    return change(method) if isinstance(method, Tuned) else method


def first_search(method: Method) -> Tuned:
    """The outermost search within a method, whose metrics and seed are those of the whole."""
    while not isinstance(method, Tuned):
        if not isinstance(method, Composite):
            return Tuned(method)
        method = method.parts[0]
    return method


def _require_able(pipeline: Pipeline, data: Dataset, resamples: Resamples) -> None:
    if data.weights is not None:
        require_ability(pipeline.inner, "use weights", lambda each: each.weights)
    if resamples.method != "oob":
        return
    if pipeline.chain.names:
        raise CircumflexError(
            f"Out-of-bag scores would leak with {keyword('preprocess')}, because the steps would "
            f"learn from every row. Use {control_of('cv')}."
        )
    require_ability(pipeline.inner, "give out-of-bag scores", lambda each: each.out_of_bag)


def _with_implied_params(history: History) -> History:
    """What the method reads from the whole table is fixed, for every resample and any refit."""
    pipeline = history.pipeline
    with collect_notes() as messages:
        implied = pipeline.inner.implied_params(history.design, pipeline.method_params)
    if not implied:
        return history
    experiment = replace(history.experiment, pipeline=pipeline.with_params(implied))
    history = History.begin(experiment, history.metrics)
    history.log.notes[WHOLE, ()] = [Note("warning", str(message)) for message in messages]
    return history


def _refit_params(history: History, chosen: int) -> Params:
    """The candidate, with what its fits in the resamples learned, such as a number of rounds."""
    candidate, reports = history.candidates[chosen], history.log.reports_of(chosen)
    if not reports:
        return candidate
    params = history.pipeline.with_params(candidate).method_params
    learned = history.pipeline.inner.refit_params(params, reports)
    return candidate | {name: value for name, value in learned.items() if value != params.get(name)}


def _with_learned(fit: Fit, known: list[Adjustment], new: list[Adjustment], threads: int) -> Fit:
    """The fit whose predictor has the `known` adjustments, and then the `new` ones, learned."""
    learned = list(known)
    for adjustment in new:
        if adjustment.learns:
            held_out = adjusted_rows(learned, _rows_to_learn_from(fit, adjustment, threads))
            (adjustment,) = learn_in_turn([adjustment], held_out)
        learned.append(adjustment)
    return replace(fit, predictor=fit.predictor.with_adjustments(learned))


def _rows_to_learn_from(fit: Fit, adjustment: Adjustment, threads: int) -> PredictedRows:
    """The choice's held-out predictions before any adjustment, from new folds if it has none.

    A bootstrap's fits see 63% of the rows, so on the others they look far more overfitted than the
    final fit is. For an adjustment that undoes overfitting, Harrell sets each against all of the
    rows instead. That flatters a model that memorises, which gets ten folds.
    """
    experiment = replace(fit.experiment, needs_outputs=True)
    if not fit.history.n_resamples:
        return rerun(experiment.on_own_folds(), [{}], threads).predictions(0)
    held_out = fit.with_outputs(threads).history.predictions(fit.board.chosen)
    if not adjustment.undoes_overfitting or experiment.resamples.method not in _BOOTSTRAPS:
        return held_out
    if not experiment.pipeline.additive or _memorises(fit, held_out):
        return rerun(experiment.on_own_folds(_FOLDS_FOR_A_BOOTSTRAP), [{}], threads).predictions(0)
    every = tuple(range(experiment.n_resamples))
    history = rerun(replace(experiment, scores_training_rows=every), [{}], threads)
    return history.predictions(0).followed_by(history.in_sample_predictions(0))


def _memorises(fit: Fit, held_out: PredictedRows) -> bool:
    data = fit.history.data
    with isolated():
        prediction = fit.predictor.with_adjustments([]).predict(data).prediction
    trained = PredictedRows(data.outcome, data.y, prediction, data.weights)
    return memorises_classes(trained, held_out)

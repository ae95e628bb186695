"""`rfe`, `sbf`, `gafs` and `safs`: choosing which predictors to keep."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from circumflex.core.arguments import Label, MethodLike, Scheduler, TableLike, Values
from circumflex.core.errors import CircumflexError, count, match_name
from circumflex.core.files import PathLike
from circumflex.core.method import Parameter, Params
from circumflex.core.outcome import Outcome
from circumflex.engine.experiment import most_folds
from circumflex.engine.recipes import Tuned
from circumflex.intake.training_data import TrainingData
from circumflex.methods.registry import get_method
from circumflex.methods.selection import (
    P_ADJUSTMENTS,
    P_VALUE,
    SIZE,
    Elimination,
    Filtering,
    Subset,
)
from circumflex.resampling.control import TrainControl
from circumflex.results.trained import TrainedModel
from circumflex.search.base import Search
from circumflex.search.candidates import KnownParameters, explicit_grid
from circumflex.search.subsets import AnnealingSearch, GeneticSearch
from circumflex.workflows.keywords import Control, Grid, Groups, Keywords, Metrics, Steps, workflow
from circumflex.workflows.planning import ModelSpec
from circumflex.workflows.train import train_on

_ITERS = Parameter("iters", 10, kind=int, low=1, high=10_000)
_POP_SIZE = Parameter("pop_size", 10, kind=int, low=2, high=1000)
_N_FOLDS = 10


@workflow
def rfe(
    formula: str | TableLike | None = None,
    data: TableLike | Values | None = None,
    method: MethodLike = "rf",
    *,
    sizes: int | Sequence[int] | None = None,
    x: TableLike | None = None,
    y: Values | None = None,
    preprocess: Steps | None = None,
    control: Control | None = None,
    metric: Metrics | None = None,
    tune_grid: Grid | None = None,
    params: Params | None = None,
    monotone: Mapping[str, int] | None = None,
    weights: Values | None = None,
    groups: Groups | None = None,
    time: Values | None = None,
    positive: Label | None = None,
    task: str | type[Outcome] | None = None,
    eval_times: float | Sequence[float] | None = None,
    baseline: Values | None = None,
    quantiles: float | Sequence[float] | None = None,
    levels: Sequence[Label] | None = None,
    seed: int | None = 0,
    n_jobs: int | None = None,
    progress: bool | None = None,
    checkpoint: PathLike | None = None,
    time_limit: float | None = None,
    scheduler: Scheduler | None = None,
) -> TrainedModel:
    """Recursive feature elimination, with the ranking redone inside each resample.

    The result is a trained model whose tuned parameter is `size`. Its `selected` names the
    predictors that it kept, `selection_frequency` says how often the resamples kept each, and
    `plot()` draws the profile.

    The other arguments are those of `train`.

    Args:
        method: Ranks the predictors, as `var_imp` would, and predicts. Its parameters take their
            defaults unless `params` or `tune_grid` gives them.
        sizes: The numbers of predictors to try, besides all of them. By default 1, 2, 3, 4, 6, 8,
            12, 16 and so on.

    >>> import circumflex as cx
    >>> cx.rfe("medv ~ rm + lstat + age", cx.load_dataset("boston"), "lm", sizes=[1, 2]).selected
    ['lstat', 'rm']
    """
    call = Keywords(locals())
    spec = call.spec(get_method(method))
    grid, training = _inner_grid(spec), call.read(spec.able)
    tried = _sizes(sizes, training)
    eliminating = Elimination(spec.method, tried)
    if training.resamples.method == "none":
        tried = tried[:-1] or tried
    crossed = [{"size": size, **candidate} for size in tried for candidate in grid]
    return train_on(training, replace(spec, method=eliminating, tune_grid=crossed), call)


@workflow
def sbf(
    formula: str | TableLike | None = None,
    data: TableLike | Values | None = None,
    method: MethodLike = "rf",
    *,
    p_value: float | Sequence[float] = 0.05,
    adjust: Literal["none", "bonferroni", "fdr"] = "none",
    x: TableLike | None = None,
    y: Values | None = None,
    preprocess: Steps | None = None,
    control: Control | None = None,
    metric: Metrics | None = None,
    tune_grid: Grid | None = None,
    params: Params | None = None,
    monotone: Mapping[str, int] | None = None,
    weights: Values | None = None,
    groups: Groups | None = None,
    time: Values | None = None,
    positive: Label | None = None,
    task: str | type[Outcome] | None = None,
    eval_times: float | Sequence[float] | None = None,
    baseline: Values | None = None,
    quantiles: float | Sequence[float] | None = None,
    levels: Sequence[Label] | None = None,
    seed: int | None = 0,
    n_jobs: int | None = None,
    progress: bool | None = None,
    checkpoint: PathLike | None = None,
    time_limit: float | None = None,
    scheduler: Scheduler | None = None,
) -> TrainedModel:
    """Selection by filter: test each predictor alone, inside each resample, and fit to those that
    pass.

    The test is an analysis of variance, and a category is tested whole. The result's `selected`
    names the predictors that it kept, and `selection_frequency` says how often the resamples did.

    The other arguments are those of `train`.

    Args:
        method: Predicts from those that pass. Its parameters take their defaults unless `params` or
            `tune_grid` gives them.
        p_value: The largest that passes, or a list of them to tune.
        adjust: `"none"`, `"bonferroni"` or `"fdr"`, for the number of predictors.

    >>> import circumflex as cx
    >>> cx.sbf("mpg ~ wt + qsec + gear", cx.load_dataset("mtcars"), "lm", p_value=0.01).selected
    ['wt', 'gear']
    """
    call = Keywords(locals())
    spec = call.spec(get_method(method))
    filtering = Filtering(spec.method, match_name("adjustment", adjust, P_ADJUSTMENTS))
    largest = [P_VALUE.check(each) for each in np.ravel(p_value).tolist()]
    grid = _inner_grid(spec)
    crossed = [{"p_value": p, **candidate} for p in largest for candidate in grid]
    return train_on(call.read(spec.able), replace(spec, method=filtering, tune_grid=crossed), call)


@workflow
def gafs(
    formula: str | TableLike | None = None,
    data: TableLike | Values | None = None,
    method: MethodLike = "rf",
    *,
    iters: int = 10,
    pop_size: int = 10,
    x: TableLike | None = None,
    y: Values | None = None,
    preprocess: Steps | None = None,
    control: Control | None = None,
    metric: Metrics | None = None,
    tune_grid: Grid | None = None,
    params: Params | None = None,
    monotone: Mapping[str, int] | None = None,
    weights: Values | None = None,
    groups: Groups | None = None,
    time: Values | None = None,
    positive: Label | None = None,
    task: str | type[Outcome] | None = None,
    eval_times: float | Sequence[float] | None = None,
    baseline: Values | None = None,
    quantiles: float | Sequence[float] | None = None,
    levels: Sequence[Label] | None = None,
    seed: int | None = 0,
    n_jobs: int | None = None,
    progress: bool | None = None,
    checkpoint: PathLike | None = None,
    time_limit: float | None = None,
    scheduler: Scheduler | None = None,
) -> TrainedModel:
    """Selection by a genetic algorithm, with the whole search redone inside each resample.

    Subsets of the predictors are scored in five folds of the resample's training rows, and the best
    are bred. The result's `selected` names the predictors that the search on all rows kept, and
    `selection_frequency` says how often the resamples kept each.

    The other arguments are those of `train`, but the default `control` is ten folds.

    Args:
        method: Scores the subsets, and predicts. Its parameters take their defaults unless `params`
            or `tune_grid` gives them.
        iters: The number of generations.
        pop_size: The number of new subsets in each.

    >>> import circumflex as cx
    >>> cars = cx.load_dataset("mtcars")
    >>> "wt" in cx.gafs("mpg ~ wt + qsec + gear + drat", cars, "lm", iters=3, pop_size=4).selected
    True
    """
    call = Keywords(locals())
    search = GeneticSearch(iters=_ITERS.check(iters), pop_size=_POP_SIZE.check(pop_size))
    return _search_subsets(call, Subset(get_method(method), "gafs", "Genetic selection"), search)


@workflow
def safs(
    formula: str | TableLike | None = None,
    data: TableLike | Values | None = None,
    method: MethodLike = "rf",
    *,
    iters: int = 100,
    x: TableLike | None = None,
    y: Values | None = None,
    preprocess: Steps | None = None,
    control: Control | None = None,
    metric: Metrics | None = None,
    tune_grid: Grid | None = None,
    params: Params | None = None,
    monotone: Mapping[str, int] | None = None,
    weights: Values | None = None,
    groups: Groups | None = None,
    time: Values | None = None,
    positive: Label | None = None,
    task: str | type[Outcome] | None = None,
    eval_times: float | Sequence[float] | None = None,
    baseline: Values | None = None,
    quantiles: float | Sequence[float] | None = None,
    levels: Sequence[Label] | None = None,
    seed: int | None = 0,
    n_jobs: int | None = None,
    progress: bool | None = None,
    checkpoint: PathLike | None = None,
    time_limit: float | None = None,
    scheduler: Scheduler | None = None,
) -> TrainedModel:
    """Selection by simulated annealing, with the whole search redone inside each resample.

    It is as `gafs`, but walks from one subset to a nearby one.

    Args:
        method: Scores the subsets, and predicts.
        iters: The number of subsets to try.

    >>> import circumflex as cx
    >>> cars = cx.load_dataset("mtcars")
    >>> "wt" in cx.safs("mpg ~ wt + qsec + gear + drat", cars, "lm", iters=12).selected
    True
    """
    call = Keywords(locals())
    subset = Subset(get_method(method), "safs", "Selection by simulated annealing")
    return _search_subsets(call, subset, AnnealingSearch(iters=_ITERS.check(iters)))


def _search_subsets(call: Keywords, subset: Subset, search: Search) -> TrainedModel:
    """The subset, with its search, is one method. So each resample's fit runs a whole search."""
    spec = call.spec(Tuned(subset, search))
    training = call.read(
        spec.able, lambda rows: TrainControl("cv", number=max(2, min(_N_FOLDS, most_folds(rows))))
    )
    return train_on(training, spec, call)


def _inner_grid(spec: ModelSpec) -> list[Params]:
    """The candidates of the method that predicts."""
    if spec.tune_grid is None:
        return [{}]
    return explicit_grid(spec.tune_grid, KnownParameters(spec.method, {}), {})


def _sizes(sizes: Any, training: TrainingData) -> list[int]:
    most = len({name for term in training.formula.terms for v in term for name in v.node.sources})
    if sizes is None:
        steps = {size * 2**power for size in (1, 3) for power in range(most.bit_length())}
        return sorted({size for size in steps if size < most} | {max(most, 1)})
    read = {SIZE.check(size) for size in np.ravel(sizes).tolist()}
    if read and min(read) > most:
        raise CircumflexError(
            f"The formula has only {count(most, 'predictor')}. Give smaller sizes."
        )
    return sorted({size for size in read if size < most} | {most})

"""`auto`: the best model for the time."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from circumflex.core.arguments import Label, Scheduler, TableLike, Values
from circumflex.core.errors import CircumflexError, control_of
from circumflex.core.files import PathLike
from circumflex.core.method import Method, Parameter
from circumflex.core.outcome import Outcome
from circumflex.core.privacy import LEAST_ROWS
from circumflex.engine.auto import Auto, GrowingStack
from circumflex.engine.runner import RunOptions, progress_bar
from circumflex.intake.training_data import TrainingData, with_rare_labels_pooled
from circumflex.methods.registry import get_method
from circumflex.outcomes.survival import SURVIVAL
from circumflex.preprocess.features import Tfidf
from circumflex.preprocess.recipe import choose_steps
from circumflex.preprocess.sampling import OutcomePooling
from circumflex.results.finishing import record_of_run
from circumflex.results.trained import TrainedModel, trained_model
from circumflex.workflows.keywords import Control, Groups, Keywords, Metrics, workflow
from circumflex.workflows.planning import ModelSpec, choose_metric, naming_mends, plan
from circumflex.workflows.portfolio import (
    READABLE,
    Entry,
    Pace,
    first_entry,
    portfolio,
    resampling_for,
)

_DEFAULT_SECONDS = 60
_MOST_ENTRIES = 60
_N_CANDIDATES = Parameter("n_candidates", kind=int, low=1, high=1000)
#: Where a column such as a customer's number ties rows together, a few more fits at the end score
#: the model for new customers. This share of the time is kept for them.
_KEPT_FOR_A_TIE = 0.05


@workflow
def auto(
    formula: str | TableLike | None = None,
    data: TableLike | Values | None = None,
    time_limit: float | None = None,
    *,
    n_candidates: int | None = None,
    x: TableLike | None = None,
    y: Values | None = None,
    control: Control | None = None,
    metric: Metrics | None = None,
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
    scheduler: Scheduler | None = None,
) -> TrainedModel:
    """The best model for the time: a blend of boosting, linear models, forests and others.

    It picks the resampling and each model's steps from the table's shape, tries a portfolio of
    models until the time is up, and blends them by their held-out predictions. Ctrl-C gives the
    best so far. Its `performance` allows for all of these choices, and its `leaderboard` shows
    what each model adds.

    The other arguments are those of `train`.

    Args:
        time_limit: Seconds for everything, the refit included; 60 by default.
        n_candidates: A number of models to try, in place of a time. The result is reproducible.

    >>> import circumflex as cx
    >>> fit = cx.auto("mpg ~ .", cx.load_dataset("mtcars"), n_candidates=3)
    >>> sorted(fit.leaderboard.index)
    ['boosting', 'lasso', 'quick boosting']
    """
    if n_candidates is not None and time_limit is not None:
        raise CircumflexError("Give either time_limit or n_candidates, and not both.")
    if n_candidates is None and time_limit is None:
        time_limit = _DEFAULT_SECONDS
    call = Keywords(locals())
    most, options = _N_CANDIDATES.check(n_candidates) or _MOST_ENTRIES, call.options
    choose = functools.partial(resampling_for, seconds=_seconds_of_work(options))
    training = with_rare_labels_pooled(call.read(Method.tasks, choose))
    metric = choose_metric(metric, training, probabilities=True)
    if not len(training.resamples):
        raise CircumflexError(
            "auto weighs its models by their held-out rows. Leave out control=, or give one such "
            f"as {control_of('cv')}."
        )
    if training.tie is not None and options.time_limit and options.deadline:
        options = replace(options, deadline=options.deadline - _KEPT_FOR_A_TIE * options.time_limit)
    offer = functools.partial(_offer_entries, training, metric, most, options.progress)
    recipe = Auto({}, readable=READABLE, offer_entries=offer)
    fit = recipe.run(training.data, training.resamples, options)
    # The call's own deadline, which leaves the time that was kept back.
    return trained_model(record_of_run(training, fit, call.options))


def _seconds_of_work(options: RunOptions) -> float | None:
    """The time limit, summed over the threads."""
    return None if options.time_limit is None else options.time_limit * options.threads


def _offer_entries(
    training: TrainingData, metric: Any, most: int, progress: bool | None, growing: GrowingStack
) -> None:
    """Until the stack has tried `most` of them, or the time is up."""
    limit = growing.time_limit
    total = round(limit or most)
    with progress_bar("auto", progress) as show_progress:
        for entry in itertools.islice(_entries(training, growing), most + _MOST_ENTRIES):
            if len(growing.tried) >= most:
                break
            with growing.leaving_out(entry.label):
                _offer(growing, training, entry, metric)
            done = total - growing.seconds_left if limit else len(growing.tried)
            show_progress(min(round(done), total), total)


def _entries(training: TrainingData, growing: GrowingStack) -> Iterator[Entry]:
    """The first, and then the others, which are sized by how that one went."""
    data, seconds = training.data, _seconds_of_work(growing.options)
    yield (first := first_entry(data, seconds))
    tried = growing.tried.get(first.label)
    reports = tried.history.log.reports_of(0) if tried else []
    rounds = float(np.mean([report.get("rounds", 0) for report in reports] or 0))
    fit_limit = (growing.time_limit or math.inf) / growing.fits_in_a_row
    pace = Pace(rounds, growing.fit_seconds.get(first.label, 0), fit_limit)
    yield from portfolio(data, seconds, pace, training.seed)


def _offer(growing: GrowingStack, training: TrainingData, entry: Entry, metric: Any) -> None:
    """Pass over an entry that would be too slow, or that is not for this kind of outcome."""
    method = get_method(entry.method)
    if not training.data.outcome.is_among(method.tasks_with(entry.params)):
        return
    if growing.tried and entry.seconds >= growing.seconds_for_a_fit:
        return
    steps = choose_steps(entry.steps, method, training.data, training.formula)
    steps = [
        each.with_values(min_rows=LEAST_ROWS) if isinstance(each, Tfidf) else each for each in steps
    ]
    # Some models would keep single rows' outcomes, as a survival curve keeps the events' times.
    # They are fitted to means of neighbouring outcomes, so that the file reveals none.
    pools = entry.keeps_outcomes or training.data.outcome.is_among(SURVIVAL)
    last_steps = (OutcomePooling(),) if pools else ()
    spec = ModelSpec(method, steps, entry.length, entry.grid, entry.params)
    with naming_mends(method, training.data.outcome):
        growing.offer(entry.label, plan(training, spec, metric, last_steps))

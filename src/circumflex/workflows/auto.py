"""`auto`: the best model for the time."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from circumflex.core.errors import CircumflexError, control_of, count
from circumflex.core.method import Parameter
from circumflex.core.notes import Note
from circumflex.core.privacy import LEAST_ROWS
from circumflex.engine.ensemble import Ensemble, left_out
from circumflex.engine.progress import progress_bar
from circumflex.intake.pooling import with_rare_labels_pooled
from circumflex.intake.training_data import TrainingData, read_training_data
from circumflex.methods.registry import get_method
from circumflex.outcomes.survival import SURVIVAL
from circumflex.preprocess.features import Tfidf
from circumflex.preprocess.recipe import choose_steps
from circumflex.preprocess.sampling import OutcomePooling
from circumflex.results.trained import TrainedModel
from circumflex.workflows.keywords import (
    ROLES,
    RUNNING,
    data_arguments,
    refuse_unknown,
    roles_and_options,
)
from circumflex.workflows.planning import ModelSpec, choose_metric, naming_mends, plan
from circumflex.workflows.portfolio import Entry, Pace, first_entry, portfolio, resampling_for

_DEFAULT_SECONDS = 60
_MOST_ENTRIES = 60
#: The share of the time that is kept to score new values of a column that ties rows together.
_KEPT_FOR_A_TIE = 0.05
_ANY_KIND = ("two classes", "many classes", "regression")


def auto(
    formula: Any = None,
    data: Any = None,
    time_limit: float | None = None,
    *,
    n_candidates: int | None = None,
    **keywords: Any,
) -> TrainedModel:
    """The best model for the time: a blend of boosting, linear models, forests and others.

    It picks the resampling and each model's steps from the table's shape, tries a portfolio of
    models until the time is up, and blends them by their held-out predictions. Ctrl-C gives the
    best so far. Its `performance` allows for all of these choices, and its `leaderboard` shows
    what each model adds.

    Args:
        formula: As for `train`; or `x`.
        data: As for `train`; or `y`.
        time_limit: Seconds for everything, the refit included; 60 by default.
        n_candidates: A number of models to try, in place of a time. The result is reproducible.
        **keywords: Those of `train` for the data and the run: `metric`, `weights`, `groups`,
            `time`, `positive`, `task`, `seed`, `n_jobs`, `checkpoint` and `scheduler`.

    >>> import circumflex as cx
    >>> fit = cx.auto("mpg ~ .", cx.load_dataset("mtcars"), n_candidates=3)
    >>> sorted(fit.leaderboard.index)
    ['boosting', 'lasso', 'quick boosting']
    """
    formula, data = data_arguments(formula, data, keywords)
    refuse_unknown(keywords, ("metric", *ROLES, *RUNNING))
    n_entries = Parameter("n_candidates", kind=int, low=1, high=1000).check(n_candidates)
    if n_entries is not None and time_limit is not None:
        raise CircumflexError("Give either time_limit or n_candidates, and not both.")
    seconds = _DEFAULT_SECONDS if time_limit is None and n_entries is None else time_limit
    roles, options = roles_and_options(keywords | {"time_limit": seconds})
    choose = functools.partial(resampling_for, seconds=seconds and seconds * options.threads)
    training = with_rare_labels_pooled(read_training_data(formula, data, roles, _ANY_KIND, choose))
    metric = choose_metric(keywords.get("metric"), training, probabilities=True)
    if not len(training.resamples):
        raise CircumflexError(
            "auto weighs its models by their held-out rows. Leave out control=, or give one such "
            f"as {control_of('cv')}."
        )
    searching = options
    if training.tie is not None and seconds and options.deadline:
        searching = replace(options, deadline=options.deadline - _KEPT_FOR_A_TIE * seconds)
    ensemble = Ensemble(training.data, training.resamples, searching, seconds)
    most, readable, notes = n_entries or _MOST_ENTRIES, [], []
    try:
        with progress_bar("auto", options.progress) as show_progress:
            for entry in itertools.islice(_entries(training, ensemble), most + _MOST_ENTRIES):
                if len(ensemble.entrants) >= most:
                    break
                if entry.readable:
                    readable.append(entry.label)
                try:
                    _offer(ensemble, training, entry, metric)
                except CircumflexError as error:
                    # Until there is one model, a refusal is about the data.
                    if not ensemble.entrants:
                        raise
                    notes.append(left_out(entry.label, error))
                total = round(seconds or most)
                done = total - ensemble.seconds_left if seconds else len(ensemble.entrants)
                show_progress(min(round(done), total), total)
    except KeyboardInterrupt:
        if not ensemble.entrants:
            raise
        n_models = count(len(ensemble.entrants), "model")
        notes.append(Note("data", f"Stopped by Ctrl-C, after {n_models}."))
    if seconds and ensemble.seconds_left < -0.1 * seconds and len(ensemble.entrants) == 1:
        too_short = (
            f"The limit of {seconds:g} seconds is too short for this table, so this is the "
            "quickest sound model. Raise time_limit for a better one."
        )
        notes.append(Note("data", too_short))
    fit = ensemble.finish(tuple(readable))
    return TrainedModel.of(training, replace(fit, notes=[*fit.notes, *notes]), options)


def _entries(training: TrainingData, ensemble: Ensemble) -> Iterator[Entry]:
    data, limit = training.data, ensemble.time_limit
    seconds = limit and limit * ensemble.options.threads
    yield (first := first_entry(data, seconds))
    entrant = ensemble.entrants.get(first.label)
    reports = entrant.history.log.reports.get(0, {}).values() if entrant else ()
    rounds = float(np.mean([report.get("rounds", 0) for report in reports] or 0))
    fit_limit = (limit or math.inf) / ensemble.fits_in_a_row
    pace = Pace(rounds, ensemble.fit_seconds.get(first.label, 0), fit_limit)
    yield from portfolio(data, seconds, pace, training.seed)


def _offer(ensemble: Ensemble, training: TrainingData, entry: Entry, metric: Any) -> None:
    """Pass over an entry that would be too slow, or that is not for this kind of outcome."""
    method = get_method(entry.method)
    if not training.data.outcome.is_among(method.tasks_with(entry.params)):
        return
    if ensemble.entrants and entry.seconds >= ensemble.seconds_for_a_fit:
        return
    steps = choose_steps(entry.steps, method, training.data, training.formula)
    steps = [
        replace(each, min_rows=LEAST_ROWS) if isinstance(each, Tfidf) else each for each in steps
    ]
    # Every survival curve falls at the times of the events.
    pools = entry.keeps_outcomes or training.data.outcome.is_among(SURVIVAL)
    spec = ModelSpec(method, steps, entry.length, entry.grid, entry.params)
    with naming_mends(method, training.data.outcome):
        ensemble.consider(
            entry.label, plan(training, spec, metric, (OutcomePooling(),) if pools else ())
        )

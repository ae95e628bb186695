"""`auto`: the best model for the time."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from circumflex.core.errors import CircumflexError, count
from circumflex.core.method import Parameter
from circumflex.core.notes import Note, spell_params
from circumflex.core.running import clock
from circumflex.engine import stacking
from circumflex.engine.ensemble import Ensemble
from circumflex.engine.progress import progress_bar
from circumflex.intake.training_data import TrainingData, read_training_data
from circumflex.methods.registry import get_method
from circumflex.metrics.metric import score_one
from circumflex.pipeline.weighing import lean_weights
from circumflex.preprocess.choosing import choose_steps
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
    training = read_training_data(formula, data, roles, _ANY_KIND, choose)
    metric = choose_metric(keywords.get("metric"), training, probabilities=True)
    ensemble = Ensemble(training.data, training.resamples, lean_weights, options, seconds)
    tried: dict[str, Entry] = {}
    most, remarks = n_entries or _MOST_ENTRIES, []
    try:
        with progress_bar("auto", options.progress) as show_progress:
            for entry in itertools.islice(_entries(training, ensemble), most + _MOST_ENTRIES):
                if len(ensemble.entrants) >= most:
                    break
                tried[entry.label] = entry
                _offer(ensemble, training, entry, metric)
                total = round(seconds or most)
                done = total - ensemble.seconds_left if seconds else len(ensemble.entrants)
                show_progress(min(round(done), total), total)
    except KeyboardInterrupt:
        if not ensemble.entrants:
            raise
        remarks.append(f"Stopped by Ctrl-C, after {count(len(ensemble.entrants), 'model')}.")
    if seconds and ensemble.seconds_left < -0.1 * seconds and len(ensemble.entrants) == 1:
        remarks.append(
            f"The limit of {seconds:g} seconds is too short for this table, so this is the "
            "quickest sound model. Raise time_limit for a better one."
        )
    return _blended(ensemble, training, tried, remarks)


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
    """Pass over an entry that would be too slow, or that cannot be used."""
    method = get_method(entry.method)
    if not training.data.outcome.is_among(method.tasks_with(entry.params)):
        return
    if ensemble.entrants and entry.seconds >= ensemble.seconds_for_a_fit:
        return
    steps = choose_steps(entry.steps, method, training.data, training.formula)
    spec = ModelSpec(method, steps, entry.length, entry.grid, entry.params)
    # Until there is one model, a refusal is about the data, and the user must hear it.
    with (
        suppress(*[CircumflexError] * bool(ensemble.entrants)),
        naming_mends(method, training.data.outcome),
    ):
        ensemble.consider(entry.label, plan(training, spec, metric))


def _blended(
    ensemble: Ensemble, training: TrainingData, tried: dict[str, Entry], remarks: list[str]
) -> TrainedModel:
    started, entrants, fits = clock(), ensemble.entrants, ensemble.finish()
    histories = [entrant.history for entrant in entrants.values()]
    everything = np.arange(training.data.n_columns)
    tuned, blended = stacking.blended_fit(
        {label: entrant.tuned for label, entrant in entrants.items()},
        fits,
        np.array([ensemble.weights[label] for label in fits]),
        replace(histories[0].experiment, fit_seconds=None),
        dict.fromkeys(entrants, everything),
        stacking.cross_fitted_predictions(histories, lean_weights),
    )
    blended.history.log.seconds = sum(each.log.seconds for each in histories) + clock() - started
    blended.history.log.n_fits = sum(each.log.n_fits for each in histories)
    blended.notes.extend(Note("data", remark) for remark in remarks)
    fit = TrainedModel.of(training, tuned, blended, ensemble.options.threads)
    fit.facts = replace(fit.facts, method="auto", label="The best model for the time")
    fit.estimates.members = _leaderboard(ensemble, tried)
    return fit


def _leaderboard(ensemble: Ensemble, tried: dict[str, Entry]) -> list[dict[str, Any]]:
    """`adds` is how much worse the blend scores when it is weighed again without that model."""
    answers = {label: entrant.answers() for label, entrant in ensemble.entrants.items()}
    metric = next(iter(ensemble.entrants.values())).board.metrics[0]

    def merit(labels: list[str]) -> float:
        if not (members := [answers[label] for label in labels]):
            return np.nan
        score = score_one([metric], stacking.blend_answers(members, lean_weights(members)))
        return float(metric.merit(score[metric.name]))

    weighted = [label for label, weight in ensemble.weights.items() if weight]
    whole, rows = merit(weighted), []
    for label, entrant in ensemble.entrants.items():
        board, weight, pipeline = entrant.board, ensemble.weights[label], entrant.tuned.pipeline
        others = [other for other in weighted if other != label] or list(answers.keys() - {label})
        rows.append(
            {
                "model": label,
                "method": tried[label].method,
                metric.name: float(board.means[board.chosen, 0]),
                "weight": weight,
                "adds": whole - merit(sorted(others)) if weight else 0.0,
                "readable": tried[label].readable,
                "seconds": entrant.history.log.seconds,
                "preprocess": ", ".join(pipeline.recipe.names),
                "best_tune": spell_params(pipeline.params | board.candidates[board.chosen]),
            }
        )
    return sorted(rows, key=lambda row: (-row["weight"], -metric.merit(row[metric.name])))

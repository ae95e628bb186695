"""Running a model's whole recipe on other rows."""

from __future__ import annotations

import copy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from circumflex.core.errors import CircumflexError, keyword
from circumflex.core.notes import Note
from circumflex.engine.history import Unable
from circumflex.engine.recipes import Tuned, first_search, with_searches
from circumflex.engine.runner import RunOptions
from circumflex.intake.new_rows import read_new_rows
from circumflex.intake.schema import ROLES
from circumflex.intake.training_data import (
    DataKeywords,
    read_control,
    read_rows_like,
    with_rare_labels_pooled,
)
from circumflex.outcomes.series import Series, places
from circumflex.pipeline.pipeline import UnusableRows
from circumflex.pipeline.predictor import Blend
from circumflex.resampling.control import TrainControl
from circumflex.results.finishing import record_of_run
from circumflex.results.record import Record

#: The settings of a control that are in the recipe, and do not say how to resample.
_IN_THE_RECIPE = ("search", "sampling", "prediction_bounds")
#: A needless correction costs little, so slight evidence of the same rows is enough.
_PERHAPS_SEEN = 1.5


def refit(
    record: Record, new: Any, tune: bool, given: dict[str, Any], running: tuple[Any, ...]
) -> Record:
    """`given` has the control and the roles that take the place of those of training.

    `running` has the arguments of `RunOptions.from_keywords`.
    """
    options = RunOptions.from_keywords(*running)
    if record.recipe is None or record.chosen is None:
        raise CircumflexError("A slim file of format 1 does not hold its recipe. Train it again.")
    keywords, remarks = _data_keywords(record, new, given, first_search(record.recipe).seed)
    control = keywords.control if "control" in given else None
    recipe = with_searches(record.recipe if tune else record.chosen, partial(_to_rerun, control))
    training = read_rows_like(record.schema, new, keywords)
    if record.schema.pools_rare_labels:
        training = with_rare_labels_pooled(training)
    training.notes.extend(map(Note.remark, remarks))
    try:
        result = recipe.run(training.data, training.resamples, options)
    except UnusableRows as error:
        raise CircumflexError(
            f"{error} The model has no step for that. Correct those rows, or train anew."
        ) from None
    except Unable as error:
        raise CircumflexError(f"{error.marked} Refit without that, or train anew.") from None
    if tune:
        return record_of_run(training, result, options)
    again = record_of_run(training, replace(result, recipe=record.recipe), options)
    if again.board.resample_names and again.board.metrics[0].name == record.board.metrics[0].name:
        again.estimates.optimism_held = _optimism_held(record, again, new)
        if again.estimates.optimism_held:
            again.estimates.choice = "the choices that were made on these rows before"
    return again


def _to_rerun(control: TrainControl | None, search: Tuned) -> Tuned:
    metrics = tuple(metric for metric in search.metrics if metric.can_score)
    if not metrics or (search.only_candidate is None and not search.metrics[0].can_score):
        raise CircumflexError(
            f"The function of the metric '{search.metrics[0].name}' is not saved with a model, "
            "so nothing can be chosen by it. Train again."
        )
    return replace(
        search, metrics=metrics, selection=control.selection if control else search.selection
    )


def _optimism_held(record: Record, again: Record, new: Any) -> float:
    """What the model's choices gained on its own rows, for the share of `new` that those are."""
    is_blend = isinstance(record.predictor.model, Blend)
    if not record.board.resample_names or not (record.chose or is_blend or record.facts.learned):
        return 0.0
    share = _share_seen(record, again, new)
    before, now = (
        float(each.board.with_roots_last().means[each.board.chosen, 0]) for each in (record, again)
    )
    fair = record.corrected_performance()[record.board.metrics[0].name]
    gains = [0.0, before + record.estimates.optimism_removed - fair]
    same_size = again.facts.n_rows == record.facts.n_rows
    if share == 1 and same_size and again.facts.resampling == record.facts.resampling:
        # On the very same rows, the model has earned nothing more than it had.
        gains.append(now - fair)
    return share * max(gains, key=lambda gain: record.board.sign * gain)


def _share_seen(record: Record, again: Record, new: Any) -> float:
    before, now = record.schema.outcome, again.schema.outcome
    if isinstance(before, Series) and isinstance(now, Series):
        # Only the latest periods are scored, so it is those that count.
        history = again.kept_history()
        times = now.calendar.times(places(history.data)[1][history.held_out.rows])
        return float(np.mean(times <= before.calendar.times(np.array(before.origin))))
    rows, _ = read_new_rows(new, record.schema, weights=False, groups=False)
    share = record.share_seen(rows, "trained", _PERHAPS_SEEN)
    return min(record.facts.n_rows / len(rows), 1) if share is None else share


def _data_keywords(
    record: Record, new: Any, given: dict[str, Any], seed: int
) -> tuple[DataKeywords, list[str]]:
    """Those of training, unless they are `given`, and remarks on any that could not be kept."""
    schema, control, remarks = record.schema, record.control, []
    if "control" in given:
        control = _with_recipes_settings(read_control(given["control"]), control)
    elif control.index is not None or not control.is_reusable:
        control = _with_recipes_settings(TrainControl("cv", selection=control.selection), control)
        remarks.append("Its resamples were for its own rows, so these are cross-validated.")
    roles = {name: given[name] for name in ROLES if name in given}
    for name, column in schema.roles.items():
        if name in roles:
            continue
        if ROLES[name].needed_to_refit and column is True:
            raise CircumflexError(
                f"The model was trained with {name} that were no column of its table. Give "
                f"{keyword(name)} for the new rows."
            )
        if ROLES[name].needed_to_refit or column in schema.frame(new):
            roles[name] = column
        elif isinstance(column, str):
            remarks.append(f"The {name} is not scored, because the data has no '{column}'.")
    return DataKeywords(roles, control, seed), remarks


def _with_recipes_settings(given: TrainControl, trained: TrainControl) -> TrainControl:
    control, default = copy.copy(given), TrainControl()
    for name in _IN_THE_RECIPE:
        if getattr(given, name) not in (getattr(default, name), getattr(trained, name)):
            raise CircumflexError(
                f"refit keeps the model's recipe, of which {name}= is a part. Leave it out of the "
                "control, or train anew."
            )
        vars(control)[name] = getattr(trained, name)
    return control

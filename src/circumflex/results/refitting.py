"""Running a model's whole recipe on other rows, and spelling that recipe out."""

from __future__ import annotations

import copy
from dataclasses import fields, is_dataclass, replace
from functools import partial
from typing import Any, TypeVar

import circumflex
from circumflex.core.errors import CircumflexError, unknown
from circumflex.core.method import Method
from circumflex.engine.recipes import Tuned, first_search, unwrapped, with_searches
from circumflex.engine.runner import RunOptions
from circumflex.engine.stacking import Stack
from circumflex.intake.new_rows import read_new_rows
from circumflex.intake.pooling import with_rare_labels_pooled
from circumflex.intake.training_data import Roles, read_control, read_rows_like
from circumflex.methods.adapter import EstimatorMethod
from circumflex.pipeline.pipeline import UnusableRows
from circumflex.pipeline.predictor import Blend
from circumflex.resampling.control import TrainControl
from circumflex.results.record import ModelRecord

Record = TypeVar("Record", bound=ModelRecord)

_ROLES = ("control", "weights", "groups", "time")
_RUNNING = ("n_jobs", "progress", "checkpoint", "time_limit", "scheduler")
#: The settings of a control that are in the recipe, and do not say how to resample.
_IN_THE_RECIPE = ("search", "sampling", "prediction_bounds")
#: A needless correction costs little, so slight evidence of the same rows is enough.
_PERHAPS_SEEN = 1.5


def refit(fit: Record, new: Any, tune: bool, keywords: dict[str, Any]) -> Record:
    for name in keywords.keys() - {*_ROLES, *_RUNNING}:
        raise unknown("argument", name, (*_ROLES, *_RUNNING))
    if fit.recipe is None or fit.chosen is None:
        raise CircumflexError("A slim file of format 1 does not hold its recipe. Train it again.")
    options = RunOptions.from_keywords(**{k: v for k, v in keywords.items() if k in _RUNNING})
    roles, remarks = _roles(fit, new, keywords, first_search(fit.recipe).seed)
    control = roles.control if "control" in keywords else None
    recipe = with_searches(fit.recipe if tune else fit.chosen, partial(_to_rerun, control))
    training = read_rows_like(fit.schema, new, roles)
    if fit.schema.pools_rare_labels:
        training = with_rare_labels_pooled(training)
    training.notes.extend(remarks)
    try:
        result = recipe.run(training.data, training.resamples, options)
    except UnusableRows as error:
        raise CircumflexError(
            f"{error} The model has no step for that. Correct those rows, or train anew."
        ) from None
    if tune:
        return type(fit).of(training, result, options)
    again = type(fit).of(training, replace(result, recipe=fit.recipe), options)
    if again.board.resample_names and again.board.metrics[0].name == fit.board.metrics[0].name:
        again.estimates.optimism_held = _optimism_held(fit, again, new)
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


def _optimism_held(fit: ModelRecord, again: ModelRecord, new: Any) -> float:
    """What the model's choices gained on its own rows, for the share of `new` that those are."""
    is_blend = isinstance(fit.predictor.model, Blend)
    if not fit.board.resample_names or not (fit.chose or is_blend or fit.facts.learned):
        return 0.0
    rows, _ = read_new_rows(new, fit.schema, weights=False, groups=False)
    share = fit.share_seen(rows, "trained", _PERHAPS_SEEN)
    if share is None:
        share = min(fit.facts.n_rows / len(rows), 1)
    before, now = (
        float(each.board.with_roots_last().means[each.board.chosen, 0]) for each in (fit, again)
    )
    fair = fit.corrected_performance()[fit.board.metrics[0].name]
    gains = [0.0, before + fit.estimates.optimism_removed - fair]
    same_run = (
        again.facts.n_rows == fit.facts.n_rows and again.facts.resampling == fit.facts.resampling
    )
    if share == 1 and same_run:
        # On the very same rows, the model has earned nothing more than it had.
        gains.append(now - fair)
    return share * max(gains, key=lambda gain: fit.board.sign * gain)


def _roles(
    fit: ModelRecord, new: Any, keywords: dict[str, Any], seed: int
) -> tuple[Roles, list[str]]:
    schema, control, remarks = fit.schema, fit.control, []
    for role in (role for role in schema.unnamed_roles if role not in keywords):
        raise CircumflexError(
            f"The model was trained with {role} that were no column of its table. Give {role}= for "
            "the new rows."
        )
    if "control" in keywords:
        control = _with_recipes_settings(read_control(keywords["control"]), control)
    elif control.index is not None or not control.is_reusable:
        control = _with_recipes_settings(TrainControl("cv", selection=control.selection), control)
        remarks.append("Its resamples were for its own rows, so these are cross-validated.")
    baseline = schema.baseline
    if baseline is not None and baseline not in schema.frame(new):
        remarks.append(f"The baseline is not scored, because the data has no '{baseline}'.")
        baseline = None
    roles = Roles(
        control,
        schema.weights,
        False if schema.independent else schema.groups,
        schema.time,
        seed=seed,
        baseline=baseline,
    )
    return replace(
        roles, **{name: keywords[name] for name in _ROLES[1:] if name in keywords}
    ), remarks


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


def recipe_of(fit: ModelRecord) -> dict[str, Any]:
    """Every choice that made the model, by the names of the keywords of `train`."""
    schema, control = fit.schema, fit.control
    settings = {each.name: getattr(control, each.name) for each in fields(control) if each.init}
    settings["method"] = fit.facts.scheme if not control.method_named else str(control.method)
    for name in ("index", "index_out"):
        if settings[name] is not None:
            settings[name] = [getattr(rows, "train", rows).tolist() for rows in settings[name]]
    recipe = {
        "circumflex": circumflex.__version__,
        "formula": schema.formula,
        "columns": [column.name for column in schema.columns],
        "weights": schema.weights,
        "groups": False if schema.independent else schema.groups,
        "time": schema.time,
        "baseline": schema.baseline,
        "metric": [metric.name for metric in fit.board.metrics],
        "control": {name: value for name, value in settings.items() if value is not None},
        "tune_grid": fit.board.candidates,
    }
    if fit.chosen is None:
        return recipe
    final = _spelled(fit.chosen)
    return recipe | {
        "seed": first_search(fit.chosen).seed,
        **final,
        "params": fit.facts.fixed,
        "final_params": final["params"],
    }


def _spelled(chosen: Method) -> dict[str, Any]:
    pipeline, adjustments = unwrapped(chosen)
    method, bounds = pipeline.inner, [pipeline.bounds] if pipeline.bounds else []
    spelled: dict[str, Any] = {
        "method": repr(method.estimator) if isinstance(method, EstimatorMethod) else method.name,
        "preprocess": [_settings(step, "step", step.name) for step in pipeline.chain.asked_for],
        "params": pipeline.params,
        "adjustments": [
            _settings(each, "adjustment", type(each).__name__) for each in (*bounds, *adjustments)
        ],
    }
    if isinstance(method, Stack) and method.member_weights is not None:
        pairs = zip(method.members.items(), method.member_weights, strict=True)
        spelled["members"] = {name: _spelled(each) | {"weight": w} for (name, each), w in pairs}
    return spelled


def _settings(part: Any, key: str, name: str) -> dict[str, Any]:
    given = [each.name for each in fields(part) if each.init] if is_dataclass(part) else []
    return {key: name} | {each: getattr(part, each) for each in given}

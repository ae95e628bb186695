"""Running a model's whole recipe on other rows, and spelling that recipe out."""

from __future__ import annotations

from dataclasses import fields, is_dataclass, replace
from typing import Any, TypeVar

import circumflex
from circumflex.core.errors import CircumflexError, unknown
from circumflex.engine.runner import RunOptions
from circumflex.intake.training_data import Roles, read_rows_like
from circumflex.pipeline.pipeline import Pipeline, UnusableRows
from circumflex.resampling.control import TrainControl
from circumflex.results.record import ModelRecord
from circumflex.search.grid import GridSearch

Record = TypeVar("Record", bound=ModelRecord)

_ROLES = ("control", "weights", "groups", "time")
_RUNNING = ("n_jobs", "progress", "checkpoint", "time_limit", "scheduler")


def refit(fit: Record, new: Any, tune: bool, keywords: dict[str, Any]) -> Record:
    for name in keywords.keys() - {*_ROLES, *_RUNNING}:
        raise unknown("argument", name, (*_ROLES, *_RUNNING))
    if fit.tuned is None or fit.pipeline is None:
        raise CircumflexError("A slim file of format 1 does not hold its recipe. Train it again.")
    metrics = tuple(metric for metric in fit.tuned.metrics if metric.can_score)
    if not metrics or (tune and metrics[0] is not fit.tuned.metrics[0]):
        raise CircumflexError(
            f"The function of the metric '{fit.tuned.metrics[0].name}' is not saved with a model, "
            "so nothing can be chosen by it. Train again."
        )
    options = RunOptions.from_keywords(**{k: v for k, v in keywords.items() if k in _RUNNING})
    roles, remarks = _roles(fit, new, keywords)
    training = read_rows_like(fit.schema, new, roles)
    training.notes.extend(remarks)
    tuned = searched = replace(fit.tuned, metrics=metrics, control=training.control)
    if not tune:
        chosen = GridSearch([fit.board.candidates[fit.board.chosen]])
        pipeline = replace(fit.pipeline, adjustments=tuned.pipeline.adjustments)
        tuned = replace(tuned, pipeline=pipeline, search=chosen)
    try:
        result = tuned.fit(training.data, options, training.resamples)
    except UnusableRows as error:
        raise CircumflexError(
            f"{error} The model has no step for that. Correct those rows, or train anew."
        ) from None
    again = type(fit).of(training, searched, result, options.threads)
    again.facts = replace(again.facts, method=fit.facts.method, label=fit.facts.label)
    in_the_search = set(map(type, tuned.pipeline.adjustments))
    for adjustment in fit.pipeline.adjustments:
        again = again if type(adjustment) in in_the_search else again.adjusted(adjustment)
    return again


def _roles(fit: ModelRecord, new: Any, keywords: dict[str, Any]) -> tuple[Roles, list[str]]:
    schema, control, remarks = fit.schema, fit.control, []
    for role in (role for role in schema.unnamed_roles if role not in keywords):
        raise CircumflexError(
            f"The model was trained with {role} that were no column of its table. Give {role}= for "
            "the new rows."
        )
    if "control" not in keywords and (control.index is not None or not control.is_reusable):
        kept = ("search", "selection", "sampling", "prediction_bounds")
        control = TrainControl("cv", **{name: getattr(control, name) for name in kept})
        remarks.append("Its resamples were for its own rows, so these are cross-validated.")
    assert fit.tuned is not None
    roles = Roles(
        control,
        schema.weights,
        False if schema.independent else schema.groups,
        schema.time,
        seed=fit.tuned.seed,
        baseline=schema.baseline if schema.baseline in schema.frame(new) else None,
    )
    roles = replace(roles, **{name: keywords[name] for name in _ROLES if name in keywords})
    given = roles.control
    return replace(roles, control=TrainControl(given) if isinstance(given, str) else given), remarks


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
    if fit.tuned is None or fit.pipeline is None:
        return recipe
    final = _spelled(fit.pipeline)
    return recipe | {
        "seed": fit.tuned.seed,
        **final,
        "params": fit.facts.fixed,
        "final_params": final["params"],
    }


def _spelled(pipeline: Pipeline) -> dict[str, Any]:
    method = pipeline.method
    members = getattr(method, "pipelines", {})
    weights = dict(zip(members, getattr(method, "member_weights", ()), strict=True))
    return {
        "method": repr(method.estimator) if hasattr(method, "estimator") else method.name,
        "preprocess": [
            _settings(step, "step", step.name) for step in getattr(pipeline.recipe, "requested", ())
        ],
        "params": pipeline.params,
        "adjustments": [_settings(a, "adjustment", type(a).__name__) for a in pipeline.adjustments],
        **(
            {"members": {k: _spelled(p) | {"weight": weights[k]} for k, p in members.items()}}
            if members
            else {}
        ),
    }


def _settings(part: Any, key: str, name: str) -> dict[str, Any]:
    given = [each.name for each in fields(part) if each.init] if is_dataclass(part) else []
    return {key: name} | {each: getattr(part, each) for each in given}

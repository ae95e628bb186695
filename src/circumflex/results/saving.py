"""A trained model in a file, or as plain values."""

from __future__ import annotations

import warnings
from dataclasses import fields, is_dataclass, replace
from typing import Any

import numpy as np

import circumflex
from circumflex.core.display import plain
from circumflex.core.errors import CircumflexWarning
from circumflex.core.files import PathLike
from circumflex.core.method import FORECAST, Method
from circumflex.core.privacy import LEAST_ROWS
from circumflex.engine.auto import Auto
from circumflex.engine.recipes import first_search, unwrapped
from circumflex.engine.stacking import Stack
from circumflex.intake.schema import ROLES
from circumflex.methods.adapter import EstimatorMethod
from circumflex.pipeline.monotone import rules_of
from circumflex.results.record import Record
from circumflex.results.trained import TrainedModel, record_of
from circumflex.storage.exposure import exposures
from circumflex.storage.model_file import write_model


def save(record: Record, path: PathLike, slim: bool) -> None:
    record.work_out_figures()
    held = write_model(record.shipped, without_rows(record) if slim else record, path)
    sentences = []
    if held:
        sentences.append(f"'{path}' holds training rows, because prediction needs them: {held}.")
    if found := record.estimates.exposures:
        sentences.append(f"Anyone with '{path}' can read {', and '.join(found)}.")
    if slim and sentences:
        advice = "Share it only as you would the table, or use auto, whose file holds none."
        if record.schema.outcome.is_among(FORECAST):
            advice = "Share it only as you would those rows."
        warnings.warn(CircumflexWarning(" ".join([*sentences, advice])), stacklevel=3)


def without_rows(record: Record) -> Record:
    """A copy with only what a slim file holds."""
    record.work_out_figures()
    slim = replace(record, history=None, index=None, all_rows=None, groups=None)
    if record.estimates.exposures is None and record.history is not None:
        settings = record.recipe, replace(record.schema, columns=())
        found = exposures(slim, settings, record.predictor, record.history.data)
        held_out = np.diff(record.history.held_out.edges)
        by_group = record.facts.scheme == "LOOCV" and len(record.board.resample_names) > 1
        if by_group and held_out.min() < LEAST_ROWS:
            found.append(f"the names of groups with fewer than {LEAST_ROWS} rows")
        record.estimates.exposures = found
    return slim


def as_plain_values(fit: TrainedModel) -> dict[str, Any]:
    record, names = record_of(fit), ("method", "task", "classes", "positive", "threshold", "metric")
    values = {name: getattr(fit, name) for name in (*names, "best_tune", "performance")}
    has_interval = record.chose or record.estimates.leaderboard
    values |= {
        "corrected_performance": record.corrected_performance() if has_interval else None,
        "baseline": fit.baseline,
        "baselines": fit.baselines.to_dict("index"),
        "new_value": record.estimates.new_value and vars(record.estimates.new_value),
        "recipe": _spelled_recipe(record),
        "results": fit.results.to_dict("records"),
    }
    if record.estimates.leaderboard:
        values["leaderboard"] = record.estimates.leaderboard
    return dict(plain(values | {"notes": [str(note) for note in record.notes]}))


def _spelled_recipe(record: Record) -> dict[str, Any]:
    """Every choice that made the model, by the names of the keywords of `train`."""
    schema, control = record.schema, record.control
    settings = {each.name: getattr(control, each.name) for each in fields(control) if each.init}
    settings["method"] = record.facts.scheme if not control.method_named else str(control.method)
    for name in ("index", "index_out"):
        if settings[name] is not None:
            settings[name] = [getattr(rows, "train", rows).tolist() for rows in settings[name]]
    recipe = {
        "circumflex": circumflex.__version__,
        "formula": schema.formula,
        "columns": [column.name for column in schema.columns],
        **dict.fromkeys(ROLES),
        **{role: given for role, given in schema.roles.items() if given is not True},
        "monotone": rules_of(record.predictor) or None,
        "metric": [metric.name for metric in record.board.metrics],
        "control": {name: value for name, value in settings.items() if value is not None},
        "tune_grid": record.board.candidates,
    }
    if record.chosen is None:
        return recipe
    final = _spelled(record.chosen)
    return recipe | {
        "seed": first_search(record.chosen).seed,
        **final,
        "params": record.facts.fixed,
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
    if isinstance(method, Auto):
        spelled["methods"] = list(method.methods) or None
    if isinstance(method, Stack) and method.member_weights is not None:
        pairs = zip(method.members.items(), method.member_weights, strict=True)
        spelled["members"] = {name: _spelled(each) | {"weight": w} for (name, each), w in pairs}
    return spelled


def _settings(part: Any, key: str, name: str) -> dict[str, Any]:
    given = [each.name for each in fields(part) if each.init] if is_dataclass(part) else []
    return {key: name} | {each: getattr(part, each) for each in given}

"""Pages that work offline: the report, which opens in plain words, and the overfitting explorer."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from circumflex.core.display import plain
from circumflex.core.errors import CircumflexError, count, keyword
from circumflex.core.files import PathLike, check_output
from circumflex.core.layout import setting, short
from circumflex.core.method import FORECAST
from circumflex.core.notes import spell_params
from circumflex.intake.new_rows import read_new_rows
from circumflex.pipeline.intervals import OriginalScale
from circumflex.report.discretion import Discretion
from circumflex.report.forecast_page import forecast_page
from circumflex.report.html import write_page
from circumflex.report.overview import direction, quality_in_training
from circumflex.report.plots import style
from circumflex.report.sections import Section, Sections
from circumflex.report.summary import cautions, summarise
from circumflex.report.validation import Validation
from circumflex.results.comparison import Comparison
from circumflex.results.diagnostics import Exploration, explore
from circumflex.results.effects import find_drivers
from circumflex.results.trained import TrainedModel, record_of

_MOST_POINTS = 1500


def write_model_report(
    fit: TrainedModel,
    path: PathLike,
    new: Any,
    by: Any,
    groups: Any,
    original_scale: OriginalScale,
    against: TrainedModel | None,
    show_rows: bool,
) -> None:
    check_output(path)
    if new is None and (by is not None or groups is not None or original_scale or against):
        raise CircumflexError(
            f"{keyword('by')}, {keyword('groups')}, {keyword('against')} and "
            f"{keyword('original_scale', True)} are for a validation report. Give its rows in new=."
        )
    if record_of(fit).schema.outcome.is_among(FORECAST):
        keywords = {
            "by": by,
            "groups": groups,
            "original_scale": original_scale,
            "against": against,
        }
        evaluation = None if new is None else fit.evaluate(new, **keywords)
        model = Sections(fit, Discretion.of(record_of(fit), None, show_rows))
        write_page(path, "report.html", **forecast_page(model, evaluation))
        return
    rows = None if new is None else read_new_rows(new, record_of(fit).schema)[0]
    model = Sections(fit, Discretion.of(record_of(fit), rows, show_rows))
    validation = None
    if new is not None:
        validation = Validation(model, new, by, groups, original_scale, against)
    _write(path, model, validation)


def write_comparison_report(comparison: Comparison, path: PathLike, show_rows: bool) -> None:
    check_output(path)
    discretion = Discretion.of(record_of(comparison.best), None, show_rows)
    model = Sections(comparison.best, discretion)
    if model.record.schema.outcome.is_among(FORECAST):
        write_page(path, "report.html", **forecast_page(model, comparison=comparison))
    else:
        _write(path, model, comparison=comparison)


def write_explorer(fit: TrainedModel, path: PathLike, parameter: str | None) -> None:
    check_output(path)
    found = explore(fit, parameter)
    others = {name: value for name, value in fit.best_tune.items() if name != found.parameter}
    facts = {
        "parameter": short(found.parameter),
        "values": [short(setting(value), 16) for value in found.values],
        "chosen": found.chosen,
        "error": short(found.error_name),
        "training": found.training.tolist(),
        "heldOut": found.held_out.tolist(),
        "colours": style.COLOURS,
        "picture": _picture(fit, found),
    }
    rows = style.sampled(record_of(fit).facts.n_rows, _MOST_POINTS)[1]
    context = {"summary": summarise(fit), "others": spell_params(others), "sample": rows}
    write_page(path, "explorer.html", facts=plain(facts), **context)


def _write(
    path: PathLike,
    model: Sections,
    validation: Validation | None = None,
    comparison: Comparison | None = None,
) -> None:
    fit, record = model.fit, model.record
    driving, drivers = _drivers(model, validation.new if validation else None)
    parts = [
        *(validation.sections if validation else ()),
        drivers,
        None if validation else model.held_out(),
        None if validation else model.held_out_gains(),
        model.comparison(comparison) if comparison else None,
        model.tuning(),
        model.final_model(),
        model.data(),
    ]
    about = (
        f"{record.facts.label}, trained on {count(record.facts.n_rows, 'row')} with "
        f"{count(len(record.schema.columns), 'predictor')}."
    )
    if comparison is not None:
        about += f" It is the best of {count(len(comparison.fits), 'method')} compared."
    term, outcome = record.schema.term, record.schema.outcome
    subject = short(term.sources[0] if record.shipped.on_other_scale else outcome.name, 48)
    content = {
        "title": f"{'Validation of the' if validation else 'A'} model that predicts {subject}",
        "about": about,
        "quality": validation.quality() if validation else quality_in_training(fit),
        "findings": validation.findings if validation else [],
        "driving": driving,
        "cautions": [
            *(validation.evaluation.cautions if validation else ()),
            *cautions(record),
        ],
        "sections": [part for part in parts if part],
    }
    write_page(path, "report.html", **model.discretion.applied(content))


def _drivers(model: Sections, new: Any) -> tuple[list[tuple[str, str]], Section | None]:
    """A column's name and a sentence for each of the strongest, and the section of their plots."""
    try:
        drivers = find_drivers(model.fit, new)
    except CircumflexError as error:
        return [("", str(error))], None
    if not drivers.effects:
        return [("", "No column moves its predictions in the rows that were tried.")], None
    effects = {name: model.discretion.effect(each) for name, each in drivers.effects.items()}
    unshown = "It matters, but it is free text, or too few rows share its values to show how."
    lines = [
        (short(n), unshown if e is None else direction(e, model.fit)) for n, e in effects.items()
    ]
    return lines, model.drivers(replace(drivers, effects=effects))


def _picture(fit: TrainedModel, found: Exploration) -> dict[str, Any] | None:
    if found.surface is None:
        return None
    data = record_of(fit).kept_history().data
    rows = style.sampled(len(data), _MOST_POINTS)[0]
    points, moved = style.unstacked(data.x[rows])
    return {
        "moved": moved,
        "names": [short(name) for name in (*data.names, data.outcome.name)],
        "classes": [short(label) for label in data.outcome.classes],
        "ranges": [ticks[[0, -1]].tolist() for ticks in found.surface.ticks],
        "size": len(found.surface.ticks[0]),
        "points": np.column_stack([points, data.y[rows]]).tolist(),
        "shapes": [[_brief(value) for value in shape] for shape in found.shapes.tolist()],
    }


def _brief(value: float) -> float:
    return int(value) if value.is_integer() else float(f"{value:.6g}")

"""Pages that work offline: the report, which opens in plain words, and the overfitting explorer."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from circumflex.core.display import plain
from circumflex.core.errors import CircumflexError, count, keyword
from circumflex.core.files import PathLike, check_output
from circumflex.core.layout import rounded, setting, short
from circumflex.core.notes import spell_params
from circumflex.intake.new_rows import read_new_rows
from circumflex.pipeline.intervals import OriginalScale
from circumflex.report import sections, summary
from circumflex.report.discretion import Discretion
from circumflex.report.html import write_page
from circumflex.report.overview import Standing, direction
from circumflex.report.plots import style
from circumflex.report.summary import summarise
from circumflex.report.validation import Validation
from circumflex.results.comparison import Comparison
from circumflex.results.diagnostics import Exploration, explore
from circumflex.results.effects import find_drivers
from circumflex.results.trained import TrainedModel, record_of

_NO_MODEL = "Having no model means giving every row the same prediction."

_MOST_POINTS = 1500


def write_model_report(
    fit: TrainedModel,
    path: PathLike,
    new: Any,
    by: Any,
    groups: Any,
    original_scale: OriginalScale,
    show_rows: bool,
) -> None:
    check_output(path)
    if new is None and (by is not None or groups is not None or original_scale):
        raise CircumflexError(
            f"{keyword('by')}, {keyword('groups')} and {keyword('original_scale', True)} are for a "
            "validation report. Give its rows in new=."
        )
    if new is None:
        _write(path, fit, Discretion.of(fit, None, show_rows))
        return
    discretion = Discretion.of(fit, read_new_rows(new, record_of(fit).schema)[0], show_rows)
    _write(path, fit, discretion, Validation(fit, new, by, groups, original_scale, discretion))


def write_comparison_report(comparison: Comparison, path: PathLike, show_rows: bool) -> None:
    check_output(path)
    best = comparison.best
    _write(path, best, Discretion.of(best, None, show_rows), comparison=comparison)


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
    fit: TrainedModel,
    discretion: Discretion,
    validation: Validation | None = None,
    comparison: Comparison | None = None,
) -> None:
    record = record_of(fit)
    driving, drivers = _drivers(fit, validation.new if validation else None, discretion)
    parts = [
        *(validation.sections if validation else ()),
        drivers,
        None if validation else sections.held_out_section(fit, discretion),
        sections.comparison_section(comparison, discretion) if comparison else None,
        sections.tuning_section(fit, discretion),
        sections.final_section(fit, discretion),
        sections.data_section(fit, discretion),
    ]
    about = (
        f"{record.facts.label}, trained on {count(record.facts.n_rows, 'row')} with "
        f"{count(len(record.schema.columns), 'predictor')}."
    )
    if comparison is not None:
        about += f" It is the best of {count(len(comparison.fits), 'method')} compared."
    term = record.schema.term
    subject = short(
        term.sources[0] if record.shipped.on_other_scale else record.schema.outcome.name, 48
    )
    content = {
        "title": f"{'Validation of the' if validation else 'A'} model that predicts {subject}",
        "about": about,
        "quality": _on_new_rows(validation) if validation else _in_training(fit),
        "findings": validation.findings if validation else [],
        "driving": driving,
        "cautions": [
            *(validation.evaluation.cautions if validation else ()),
            *summary.cautions(fit),
        ],
        "sections": [part for part in parts if part],
    }
    write_page(path, "report.html", **discretion.applied(content))


def _in_training(fit: TrainedModel) -> dict[str, Any]:
    record = record_of(fit)
    if not fit.performance:
        mend = "Train it with resampling, or report on new rows."
        return {
            "verdict": "It has not been tested on rows that it never saw.",
            "lines": [],
            "basis": mend,
        }
    standing = Standing.in_training(fit)
    lines = standing.sentences(fit)
    source = "are from rows that each fit had not seen"
    if record.facts.scheme in ("boot632", "optimism_boot"):
        source = "are the bootstrap's estimates for new rows, and draw on the training rows' too"
    basis = f"These scores {source}. {_NO_MODEL}"
    if (found := record.estimates.new_value) is not None and found.clearly_worse:
        column = short(found.column)
        verdict = (
            f"It does clearly worse for a new '{column}': its {short(found.metric)} is "
            f"{rounded(found.new)}, against {rounded(found.known)} for one that it has met."
        )
        known = f"What follows is for a '{column}' that it has met. {standing.verdict()}"
        return {"verdict": verdict, "lines": [known, *lines], "basis": basis}
    return {"verdict": standing.verdict(), "lines": lines, "basis": basis}


def _on_new_rows(validation: Validation) -> dict[str, Any]:
    standing, evaluation = validation.standing, validation.evaluation
    basis = (
        f"These scores are from the {count(evaluation.n_rows, 'row')} given. {validation.no_model}"
    )
    return {
        "verdict": standing.verdict(*validation.reservations[:1]),
        "lines": standing.sentences(validation.fit),
        "basis": basis,
    }


def _drivers(
    fit: TrainedModel, new: Any, discretion: Discretion
) -> tuple[list[tuple[str, str]], sections.Section | None]:
    """A column's name and a sentence for each of the strongest, and the section of their plots."""
    try:
        drivers = find_drivers(fit, new)
    except CircumflexError as error:
        return [("", str(error))], None
    if not drivers.effects:
        return [("", "No column moves its predictions in the rows that were tried.")], None
    effects = {name: discretion.effect(each) for name, each in drivers.effects.items()}
    unshown = "It matters, but it is free text, or too few rows share its values to show how."
    lines = [(short(n), unshown if e is None else direction(e, fit)) for n, e in effects.items()]
    return lines, sections.drivers_section(replace(drivers, effects=effects), discretion)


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

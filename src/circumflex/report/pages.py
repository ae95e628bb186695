"""Reports that work offline. They open in plain words, and the details come after."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from circumflex.core.errors import CircumflexError, count, keyword
from circumflex.core.files import PathLike, check_output
from circumflex.intake.new_rows import read_new_rows
from circumflex.pipeline.smearing import OriginalScale
from circumflex.report import sections, summary
from circumflex.report.discretion import Discretion
from circumflex.report.html import write_page
from circumflex.report.layout import rounded
from circumflex.report.overview import Standing, direction
from circumflex.report.plots.style import short
from circumflex.report.validation import Validation
from circumflex.results.comparison import Comparison
from circumflex.results.drivers import find_drivers
from circumflex.results.trained import TrainedModel

_NO_MODEL = "Having no model means giving every row the same prediction."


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
    discretion = Discretion.of(fit, read_new_rows(new, fit.schema)[0], show_rows)
    _write(path, fit, discretion, Validation(fit, new, by, groups, original_scale, discretion))


def write_comparison_report(comparison: Comparison, path: PathLike, show_rows: bool) -> None:
    check_output(path)
    best = comparison.best
    discretion = Discretion.of(best, None, show_rows, comparison.fits.values())
    _write(path, best, discretion, comparison=comparison)


def _write(
    path: PathLike,
    fit: TrainedModel,
    discretion: Discretion,
    validation: Validation | None = None,
    comparison: Comparison | None = None,
) -> None:
    driving, drivers = _drivers(fit, validation and validation.new, discretion)
    parts = [
        *(validation.sections if validation else ()),
        drivers,
        None if validation else sections.held_out_section(fit, discretion),
        comparison and sections.comparison_section(comparison),
        sections.tuning_section(fit, discretion),
        sections.final_section(fit, discretion),
        sections.data_section(fit, discretion),
    ]
    about = (
        f"{fit.facts.label}, trained on {count(fit.facts.n_rows, 'row')} with "
        f"{count(len(fit.schema.columns), 'predictor')}."
    )
    if comparison is not None:
        about += f" It is the best of {count(len(comparison.fits), 'method')} compared."
    term = fit.schema.term
    subject = short(term.sources[0] if fit.on_other_scale else fit.schema.outcome.name, 48)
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
    if fit.facts.scheme in ("boot632", "optimism_boot"):
        source = "are the bootstrap's estimates for new rows, and draw on the training rows' too"
    basis = f"These scores {source}. {_NO_MODEL}"
    if (found := fit.estimates.new_value) is not None and found.clearly_worse:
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
    effects = {name: each and discretion.effect(each) for name, each in drivers.effects.items()}
    unshown = "It matters, but it is free text, or too few rows share its values to show how."
    lines = [(short(n), unshown if e is None else direction(e, fit)) for n, e in effects.items()]
    return lines, sections.drivers_section(replace(drivers, effects=effects), discretion)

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
from circumflex.metrics.evaluation import Evaluation
from circumflex.outcomes.survival import TIMES_TO_EVENT
from circumflex.pipeline.intervals import OriginalScale
from circumflex.report import opening
from circumflex.report.discretion import Discretion
from circumflex.report.drivers import drivers, ratios
from circumflex.report.forecast_page import forecast_in_words, forecast_page
from circumflex.report.html import render, write_page
from circumflex.report.overview import Panel, quality_in_training
from circumflex.report.plots import style
from circumflex.report.sections import Contents, Sections
from circumflex.report.summary import summarise
from circumflex.report.validation import Validation
from circumflex.report.wording import subject
from circumflex.results.comparison import Comparison
from circumflex.results.diagnostics import Exploration, explore
from circumflex.results.page import Page
from circumflex.results.trained import TrainedModel, record_of

_MOST_POINTS = 1500


def model_report(
    fit: TrainedModel,
    path: PathLike | None,
    new: Any,
    by: Any,
    groups: Any,
    original_scale: OriginalScale,
    against: TrainedModel | None,
    show_rows: bool,
) -> Page | None:
    if path is not None:
        check_output(path)
    if new is None and (by is not None or groups is not None or original_scale or against):
        raise CircumflexError(
            f"{keyword('by')}, {keyword('groups')}, {keyword('against')} and "
            f"{keyword('original_scale', True)} are for a validation report. Give its rows in new=."
        )
    if new is None:
        return _delivered(training_report(fit, show_rows), path)
    record = record_of(fit)
    if record.schema.outcome.is_among(FORECAST):
        model = Sections(fit, Discretion.of(record, None, show_rows))
        found = fit.evaluate(
            new, by=by, groups=groups, original_scale=original_scale, against=against
        )
        return _delivered(_page(model, forecast_page(model, found)), path)
    model = Sections(fit, Discretion.of(record, read_new_rows(new, record.schema)[0], show_rows))
    validation = Validation(model, new, by, groups, original_scale, against)
    return _delivered(_page(model, _contents(model, validation)), path)


def comparison_report(
    comparison: Comparison, path: PathLike | None, show_rows: bool
) -> Page | None:
    if path is not None:
        check_output(path)
    return _delivered(training_report(comparison, show_rows), path)


def training_report(
    result: TrainedModel | Comparison,
    show_rows: bool,
    holdout: Evaluation | None = None,
    refitted: TrainedModel | None = None,
) -> Page:
    """`holdout` has the result's scores on rows that were set aside.

    The page is of the model that was then `refitted` to all rows, if there is one.
    """
    tested = result.best if isinstance(result, Comparison) else result
    fit, is_refitted = refitted or tested, refitted is not None
    model = Sections(fit, Discretion.of(record_of(fit), None, show_rows))
    is_forecast = model.record.schema.outcome.is_among(FORECAST)
    contents = forecast_page(model) if is_forecast else _contents(model)
    if holdout is not None:
        if is_forecast:
            lines = forecast_in_words(record_of(tested), holdout)
            panel = opening.holdout_panel(lines, holdout, is_refitted, "")
        else:
            panel = opening.holdout_in_words(tested, holdout, is_refitted)
        names = [each and each.name for each in contents.panels]
        contents.panels.insert(names.index("quality") + 1, panel)
        contents.results.insert(0, opening.holdout_scores(holdout, is_refitted))
    if isinstance(result, Comparison):
        contents = _with_comparison(contents, model, result, is_refitted)
    return _page(model, contents)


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


def _contents(model: Sections, validation: Validation | None = None) -> Contents:
    record = model.record
    driving, effects = drivers(model, validation.new if validation else None)
    hazards = ratios(model) if record.schema.outcome.is_among(TIMES_TO_EVENT) else None
    title, cautions = f"model that predicts {subject(record)}", opening.doubts(record)
    label = record.facts.label
    if record.estimates.leaderboard:
        n_members = sum(row["weight"] > 0 for row in record.estimates.leaderboard)
        label = f"A blend of {n_members} models" if n_members > 1 else "The best model found"
    about = (
        f"{label}, trained on {count(record.facts.n_rows, 'row')} with "
        f"{count(len(record.schema.columns), 'predictor')}."
    )
    making = [model.tuning(), model.final_model(), model.data()]
    if validation is None:
        risks = opening.risks(record, record.tally())
        panels = [risks, hazards, quality_in_training(model.fit), driving]
        results = [effects, model.held_out(), model.held_out_gains()]
        return Contents(f"A {title}", about, panels, cautions, results, making)
    findings = Panel("findings", "Does it hold up?", lines=validation.findings)
    panels = [
        opening.risks(record, validation.tally),
        validation.quality(),
        findings if findings.lines else None,
        hazards,
        driving,
    ]
    cautions, results = (
        [*validation.evaluation.cautions, *cautions],
        [*validation.sections, effects],
    )
    return Contents(f"Validation of the {title}", about, panels, cautions, results, making)


def _with_comparison(
    contents: Contents, model: Sections, comparison: Comparison, is_refitted: bool
) -> Contents:
    methods = count(len(comparison.fits), "method")
    # The leaderboard's scores and threshold are not those of a refitted model.
    board = None if is_refitted else model.comparison(comparison)
    basis = "That was before the best was trained again on all rows." if is_refitted else ""
    return replace(
        contents,
        title=f"A comparison of {methods} for predicting {subject(model.record)}",
        about=f"The model on this page is the one that scored best: {contents.about}",
        panels=[opening.ties(comparison, basis), *contents.panels],
        results=[board, *contents.results],
    )


def _page(model: Sections, contents: Contents) -> Page:
    sections = [*contents.results, *contents.making, opening.remarks(model.record)]
    parts: dict[str, Any] = {
        "title": contents.title,
        "about": contents.about,
        "panels": list(filter(None, contents.panels)),
        "cautions": contents.cautions,
        "sections": list(filter(None, sections)),
    }
    parts = model.discretion.applied(parts)
    return Page(parts["title"], render("report.html", **parts).encode(errors="replace").decode())


def _delivered(page: Page, path: PathLike | None) -> Page | None:
    if path is None:
        return page
    page.save(path)
    return None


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

"""The report on a forecast."""

from __future__ import annotations

import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from circumflex.core.errors import CircumflexWarning, count, either, keyword, listing, worded
from circumflex.core.layout import Table, figures, score, short
from circumflex.core.past import Past
from circumflex.core.privacy import LEAST_ROWS
from circumflex.metrics.evaluation import Evaluation
from circumflex.outcomes.series import Series
from circumflex.report.forecast import against_naive
from circumflex.report.overview import Quality, glossary
from circumflex.report.plots.forecast import forecast_plot, steps_plot, total_plot
from circumflex.report.sections import Section, Sections, picture
from circumflex.report.summary import cautions
from circumflex.results.comparison import Comparison
from circumflex.results.forecasting import other_predictors

_ORIGINS = (
    "At each origin, the model was trained on the periods up to then, and forecast the next ones "
    "without seeing them."
)
_IN_TURN = (
    "These are forecasts of the new rows, a horizon at a time. Each knew the values before it, and "
    "the model was not trained again."
)


def forecast_page(
    model: Sections, evaluation: Evaluation | None = None, comparison: Comparison | None = None
) -> dict[str, Any]:
    record, outcome = model.record, model.record.schema.outcome
    assert isinstance(outcome, Series)
    parts = [
        _new_rows(evaluation) if evaluation else None,
        _forecast(model, outcome),
        _by_steps(model, outcome),
        model.comparison(comparison) if comparison else None,
        replace(model.tuning(), lead=_ORIGINS if model.fit.performance else ""),
    ]
    ahead = count(outcome.horizon, outcome.calendar.noun)
    page = {
        "findings": [],
        "driving": [],
        "title": f"A forecast of {short(outcome.name, 48)}, {ahead} ahead",
        "about": f"{record.facts.label}, trained on {len(outcome.keys):,} series up to "
        f"{outcome.calendar.spell(outcome.origin)}.",
        "quality": _quality(model, outcome, evaluation),
        "cautions": [*(evaluation.cautions if evaluation else ()), *cautions(record)],
        "sections": [part for part in parts if part],
    }
    return model.discretion.applied(page)


def _quality(model: Sections, outcome: Series, evaluation: Evaluation | None) -> Quality:
    own, naive = model.fit.performance, model.fit.baseline
    basis = f"{model.record.facts.resampling}. {_ORIGINS}"
    if evaluation is not None:
        own, naive, basis = (
            evaluation.scores,
            evaluation.baselines[outcome.null_name].scores,
            _IN_TURN,
        )
    if not own:
        return Quality("It has not been tested.", [], "Train it with resampling.")
    metric = next((each for each in model.record.board.metrics if each.name in own), None)
    assert metric is not None
    lines = []
    if "WAPE" in own:
        lines.append(
            f"Its misses add up to {own['WAPE']:.1%} of the total {short(outcome.name)}, against "
            f"{naive['WAPE']:.1%} for the naive forecast."
        )
    lines.append(
        f"Its {metric.name} is {score(own[metric.name])}, against {score(naive[metric.name])}."
    )
    return Quality(
        against_naive(metric, own[metric.name], naive[metric.name], outcome), lines, basis
    )


def _new_rows(evaluation: Evaluation) -> Section:
    names = list(evaluation)
    columns = {"score": names, "this model": [score(evaluation[name]) for name in names]}
    columns["95% interval"] = [" to ".join(figures(list(evaluation.intervals[n]))) for n in names]
    for rival, theirs in evaluation.baselines.items():
        columns[rival] = [score(theirs.scores.get(name, np.nan)) for name in names]
    lead = " ".join([*evaluation.remarks, evaluation.against.verdict if evaluation.against else ""])
    title = f"On {count(evaluation.n_rows, 'new row')}"
    return Section(
        title, lead.strip(), None, Table(columns), glossary(names), printout=str(evaluation)
    )


def _forecast(model: Sections, outcome: Series) -> Section:
    title = "The forecast"
    if names := other_predictors(model.record.schema):
        way = either("forecast(future).plot()", "The forecast command, with --plot,")
        return Section(
            title, worded(f"It needs the coming values of {listing(names)}. {way} draws it.")
        )
    with warnings.catch_warnings(action="ignore", category=CircumflexWarning):
        course = model.fit.forecast().course
    pictures, lead = [], ""
    if len(outcome.keys) >= LEAST_ROWS and not model.record.shipped.on_other_scale:
        note = "Black is what happened, and blue the sum of the series' forecasts."
        pictures.append(picture("All series together", note, lambda: total_plot(course)))
    shown = course
    if not model.show_rows:
        shown = replace(course, past=Past.of(course.series[:0], course.periods[:0], np.empty(0)))
        lead = worded(f"A series' own past is drawn only with {keyword('show_rows', True)}.")
    # A naive forecast is the rows themselves.
    if model.show_rows or model.fit.method != outcome.null_name:
        note = "The band is meant to hold nine in ten of the coming values."
        pictures.append(picture("Each series", note, lambda: forecast_plot(shown, None, None)))
    return Section(title, lead, pictures=pictures)


def _by_steps(model: Sections, outcome: Series) -> Section | None:
    record = model.record
    rivals = {"This model": record.estimates_by_horizon(), "Naive": record.null_by_horizon()}
    if len(rivals["This model"]) < 2:
        return None
    scores = {k: {step: each[0] for step, each in by_step.items()} for k, by_step in rivals.items()}
    note = "The score of the held-out forecasts, by how far ahead they looked."
    drawn = picture(
        "How the error grows",
        note,
        lambda: steps_plot(scores, model.fit.metric, outcome.calendar.noun),
    )
    return Section("How far ahead it can see", pictures=[drawn])

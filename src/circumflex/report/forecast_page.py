"""The report on a forecast."""

from __future__ import annotations

import warnings
from dataclasses import replace

import numpy as np

from circumflex.core.errors import CircumflexWarning, count, either, keyword, listing, worded
from circumflex.core.layout import Table, figures, rounded, score, short
from circumflex.core.past import Past
from circumflex.core.privacy import LEAST_ROWS
from circumflex.metrics.evaluation import Evaluation
from circumflex.outcomes.series import Series
from circumflex.report import opening
from circumflex.report.forecast import against_naive
from circumflex.report.overview import Panel, glossary, quality
from circumflex.report.plots.forecast import forecast_plot, steps_plot, total_plot
from circumflex.report.sections import Contents, Section, Sections, picture
from circumflex.results.forecasting import other_predictors
from circumflex.results.record import Record
from circumflex.results.trained import trained_model

_ORIGINS = (
    "At each origin, the model was trained on the periods up to then, and forecast the next ones "
    "without seeing them."
)
_IN_TURN = (
    "These are forecasts of the new rows, a horizon at a time. Each knew the values before it, and "
    "the model was not trained again."
)


def forecast_page(model: Sections, evaluation: Evaluation | None = None) -> Contents:
    record, outcome = model.record, model.record.schema.outcome
    assert isinstance(outcome, Series)
    ahead = count(outcome.horizon, outcome.calendar.noun)
    return Contents(
        f"A forecast of {short(outcome.name, 48)}, {ahead} ahead",
        f"{record.facts.label}, trained on {len(outcome.keys):,} series up to "
        f"{outcome.calendar.spell(outcome.origin)}.",
        [_quality(model, outcome, evaluation)],
        [*(evaluation.cautions if evaluation else ()), *opening.doubts(record)],
        [
            _new_rows(evaluation) if evaluation else None,
            _forecast(model, outcome),
            _by_steps(model, outcome),
        ],
        [replace(model.tuning(), lead=_ORIGINS if model.fit.performance else "")],
    )


def forecast_in_words(record: Record, evaluation: Evaluation | None = None) -> list[str]:
    """How it stands to the naive forecast, and then its misses: on new rows, or in training."""
    outcome, fit = record.schema.outcome, trained_model(record)
    assert isinstance(outcome, Series)
    own, naive = fit.performance, fit.baseline
    if evaluation is not None:
        own, naive = evaluation.scores, evaluation.baselines[outcome.null_name].scores
    metric = next(each for each in record.board.metrics if each.name in own)
    lines = [against_naive(metric, own[metric.name], naive[metric.name], outcome)]
    if own.get("WAPE", np.nan) >= 0:
        lines.append(
            f"Its misses add up to {own['WAPE']:.1%} of the total {short(outcome.name)}, against "
            f"{naive['WAPE']:.1%} for the naive forecast."
        )
    if "MAE" in own:
        lines.append(
            f"On average, its forecast for one {outcome.calendar.noun} is off by "
            f"{rounded(own['MAE'])}, against {rounded(naive['MAE'])} for the naive forecast."
        )
    return lines


def _quality(model: Sections, outcome: Series, evaluation: Evaluation | None) -> Panel:
    if evaluation is None and not model.fit.performance:
        return quality("It has not been tested.", [], "Train it with resampling.")
    verdict, *lines = forecast_in_words(model.record, evaluation)
    tested = (
        f"It was tested on past {outcome.calendar.noun}s, each time trained only on those before "
        "the ones that it forecast."
    )
    return quality(verdict, lines, _IN_TURN if evaluation else tested)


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
        note = "The first line is what happened, and the blue one the sum of the series' forecasts."
        pictures.append(picture("All series together", note, lambda: total_plot(course)))
    shown = course
    if not model.show_rows:
        shown = replace(course, past=Past.of(course.series[:0], course.periods[:0], np.empty(0)))
        lead = worded(
            "This page is made to be passed on, so a series' own past is drawn only with "
            f"{keyword('show_rows', True)}."
        )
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

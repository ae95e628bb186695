"""The parts of a model's report that follow its opening sentences."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from circumflex.core.errors import CircumflexError, count
from circumflex.core.method import REGRESSION
from circumflex.metrics.confusion import tabulate
from circumflex.report import glossary
from circumflex.report.comparison_summary import summarise_comparison
from circumflex.report.layout import cell, rounded, span
from circumflex.report.pictures import Picture, picture
from circumflex.report.plots.diagnostics import diagnostic_plot, observed_plot
from circumflex.report.plots.scores import roc_plot
from circumflex.report.plots.survival import kaplan_meier_plot
from circumflex.report.plots.tree import tree_plot
from circumflex.report.summary import Summary, Table, summarise
from circumflex.results.comparison import Comparison
from circumflex.results.curves import calibration, roc
from circumflex.results.drivers import Drivers
from circumflex.results.trained import TrainedModel
from circumflex.tables.encoding import decode_column

_MOST_ROWS = 60
CONFUSION = "Each column is a true class. The diagonal counts the right answers."
OBSERVED = "Each dot is a row. The nearer to the dashed line, the better its prediction."
ROC = (
    "As the cut-off falls, more of the class is found (up) and more other rows are flagged with it "
    "(right). The nearer to the top left, the better. The dashed line is a coin toss."
)
CALIBRATION = (
    "On the dashed line, the probabilities are right: of the rows given 10%, one in ten has the "
    "event. O/E is the events observed over those expected. It and the slope are ideally 1."
)
_RESAMPLING = (
    "Resampling fits a model to some of the rows and scores it on the rest, the held-out rows, "
    "again and again."
)


@dataclass(frozen=True)
class Section:
    """A heading, with any of these below it, in this order. `terms` explain a table's words."""

    title: str
    lead: str = ""
    summary: Summary | None = None
    table: Table | None = None
    terms: dict[str, str] = field(default_factory=dict)
    pictures: list[Picture] = field(default_factory=list)
    printout: str = ""


def drivers_section(drivers: Drivers) -> Section:
    ranking = "How far a prediction moves when a row takes this column's value from another row."
    pictures = [picture("The columns that matter", ranking, lambda: drivers.ranking.plot(10))]
    note = "The mean prediction if every row had each value, with its other columns as they are."
    pictures += [picture(n, note, e.plot) for n, e in drivers.effects.items() if e is not None]
    lead = "These describe the model. They do not show that changing a column changes the outcome."
    if drivers.made_up:
        lead += (
            " The model was saved without its rows, so these come from made-up ones, in which each "
            "column is spread as in training but is unrelated to the others."
        )
    return Section("What the predictions depend on", lead, pictures=pictures)


def held_out_section(fit: TrainedModel) -> Section | None:
    if fit.history is None or not fit.performance:
        return None
    pictures = []
    if fit.classes:
        caption = "Predicted against true classes, in all resamples"
        pictures.append(
            picture(caption, CONFUSION, lambda: tabulate(fit.held_out_answers()).plot())
        )
    elif fit.schema.outcome.is_among(REGRESSION):
        answers = fit.held_out_answers()
        pictures.append(picture("True against predicted", OBSERVED, lambda: observed_plot(answers)))
    if fit.positive is not None and fit.facts.probabilities:
        pictures.append(picture("Telling the classes apart", ROC, lambda: roc(fit).plot()))
        caption = "Can the probabilities be trusted?"
        pictures.append(picture(caption, CALIBRATION, lambda: calibration(fit).plot()))
    pictures += survival_pictures(fit, None)
    lead = "Each prediction here comes from a fit that had not seen that row."
    return Section("How well it predicts", lead, pictures=pictures) if pictures else None


def survival_pictures(fit: TrainedModel, new: Any) -> list[Picture]:
    if "survival" not in fit.schema.outcome.outputs:
        return []
    note = "What happened to rows of each predicted risk. The further apart the curves, the better."
    return [
        picture("Survival by predicted risk", note, lambda: kaplan_meier_plot(fit, new)),
        picture("Can the risks be trusted?", CALIBRATION, lambda: calibration(fit, new).plot()),
    ]


def comparison_section(comparison: Comparison) -> Section:
    summary, pictures = summarise_comparison(comparison), []
    if len(comparison.fits) > 1:
        note = "A box holds the middle half of a model's scores. The table gives the means."
        pictures.append(picture("Scores in each resample", note, comparison.plot))
    fits = {name: fit for name, fit in comparison.fits.items() if fit.facts.probabilities}
    if comparison.leader.positive is not None and len(fits) > 1:
        pictures.append(picture("Telling the classes apart", ROC, lambda: roc_plot(fits)))
    lead = f"{_RESAMPLING} Every method had the same rows. 'null' is having no model."
    return Section(summary.title, lead, summary, terms=_terms(summary), pictures=pictures)


def tuning_section(fit: TrainedModel) -> Section:
    summary, pictures, lead = summarise(fit), [], _RESAMPLING * bool(fit.performance)
    if len(fit.board.candidates) > 1:
        lead += " Tuning does that for several settings, and keeps the one that is marked."
    if fit.performance:
        pictures.append(picture("Resampled scores", "The scores on held-out rows.", fit.plot))
    title = f"How it was made: {summary.title}"
    return Section(title, lead, summary, terms=_terms(summary), pictures=pictures)


def _terms(summary: Summary) -> dict[str, str]:
    return glossary.terms(summary.table.columns if summary.table else ())


def final_section(fit: TrainedModel) -> Section:
    pictures = []
    if hasattr(fit.final_model, "tree_nodes"):
        note = "Follow the rules down. A box has its prediction, and its number of rows as n."
        pictures.append(picture("The tree", note, lambda: tree_plot(fit)))
    if fit.history is not None and fit.schema.outcome.kind == "regression":
        notes = {
            "fitted": "A residual is a training row's error. They should lie evenly around 0.",
            "qq": "Dots on the line are errors that follow a bell curve.",
        }
        for kind, note in notes.items():
            pictures.append(
                picture("Residuals", note, functools.partial(diagnostic_plot, fit, kind))
            )
    lead, table, terms = _equation(fit)
    return Section("The final model", lead, None, table, terms, pictures, str(fit.final_model))


def _equation(fit: TrainedModel) -> tuple[str, Table | None, dict[str, str]]:
    try:
        table = fit.coefficient_table()
    except CircumflexError:
        return "", None, {}
    table, titles = table[table["estimate"] != 0], {c.name: c.title for c in fit.predictor.design}
    lead, table = _the_first(len(table), "coefficients"), table.head(_MOST_ROWS)

    def title(key: Any) -> str:
        *equation, name = key if isinstance(key, tuple) else (key,)
        return ", ".join([*map(str, equation), titles.get(name, str(name))])

    columns = {"term": list(map(title, table.index))}
    columns["estimate"] = [rounded(value, 4) for value in table["estimate"]]
    terms = {
        "estimate": "what one more unit, or this level in place of the first, adds to the score"
    }
    if table["p"].notna().any():
        columns["95% interval"] = list(map(span, table["lower"], table["upper"]))
        columns["p"] = [
            "" if math.isnan(p) else "< 0.001" if p < 0.001 else f"{p:.3f}" for p in table["p"]
        ]
        terms["p"] = "how often chance alone would give an estimate this far from 0"
    if table["estimate"].isna().any():
        terms["NA"] = "a term that only repeats others, and so has no estimate"
    return lead, Table(columns, named=True), terms


def data_section(fit: TrainedModel) -> Section | None:
    if fit.history is None or not fit.schema.columns:
        return None
    data, rows = fit.history.data, []
    for at, column in enumerate(data.columns[:_MOST_ROWS]):
        values = data.cells([at])[:, 0]
        known = values[~np.isnan(values)]
        if not column.is_numeric or not len(known):
            held = count(len(np.unique(known)), "level" if column.is_category else "value")
        else:
            ends = decode_column(np.array([known.min(), known.max()]), column).tolist()
            held = " to ".join(map(cell, ends))
        rows.append((column.title, column.kind, f"{len(values) - len(known):,}", held))
    table = Table.of_rows(("predictor", "type", "missing", "values"), rows)
    return Section("The training data", _the_first(data.n_columns, "predictors"), table=table)


def _the_first(total: int, noun: str) -> str:
    return f"These are the first {_MOST_ROWS} of {total:,} {noun}." * (total > _MOST_ROWS)

"""The parts of a model's report that follow its opening sentences, with their pictures."""

from __future__ import annotations

import base64
import functools
import io
import math
import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import matplotlib as mpl
import numpy as np

from circumflex.analysis.trends import normal_quantiles
from circumflex.core.errors import CircumflexError, CircumflexWarning, count
from circumflex.core.layout import Table, cell, rounded, span
from circumflex.core.method import REGRESSION
from circumflex.core.privacy import LEAST_ROWS
from circumflex.learners.linear.model import LinearModel
from circumflex.learners.linear.ordinal import OrdinalClassifier
from circumflex.learners.trees.tree import TreeLearner
from circumflex.metrics.confusion import tabulate
from circumflex.metrics.curves import Lift
from circumflex.metrics.predicted_rows import PredictedRows, ScoredRows
from circumflex.outcomes.survival import Survival
from circumflex.report.discretion import Discretion
from circumflex.report.overview import Panel, Standing, glossary
from circumflex.report.plots import style
from circumflex.report.plots.diagnostics import binned_plot, diagnostic_plot, observed_plot
from circumflex.report.plots.scores import roc_plot
from circumflex.report.plots.survival import risk_groups_plot
from circumflex.report.plots.tree import tree_plot
from circumflex.report.printouts import WEIGHTED
from circumflex.report.summary import Summary, summarise, summarise_comparison
from circumflex.report.wording import event_name
from circumflex.results.comparison import Comparison
from circumflex.results.curves import calibration, roc
from circumflex.results.diagnostics import residual_table
from circumflex.results.drivers import Drivers
from circumflex.results.trained import TrainedModel, record_of
from circumflex.tables.encoding import decode_column

#: In inches. At this width a plot's text can still be read on a phone.
_WIDTH = 4.6
#: The least size at which a plot is shown, which makes its usual text 10 pixels.
_PIXELS_PER_INCH = 76
_MOST_SHAPES = 500
_SVG: Any = {"svg.fonttype": "none", "svg.hashsalt": "circumflex"}
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")

_MOST_ROWS = 60
_SHARES_TESTED = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.75, 1)
_ESTIMATE = "what one more unit of the term adds to the score, if the other terms stay put"
_RISK_GROUPS = (
    "What happened to rows of each predicted risk. The further apart the curves, the better."
)
_CONFUSION = "Each column is a true class. The diagonal counts the right answers."
_OBSERVED = "Each dot is a row. The nearer to the dashed line, the better its prediction."
_BANDS = "Each dot is the mean of a band of rows, and its bar a standard deviation to each side."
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
class Picture:
    """A plot as SVG, so that the reader's own fonts write the users' text.

    `note` says how to read it. Without an `svg`, it says why there is none.
    """

    caption: str
    note: str
    svg: str = ""
    least_width: int = 0
    tall: bool = False

    @property
    def wide(self) -> bool:
        return self.least_width > round(_WIDTH * _PIXELS_PER_INCH)


def picture(caption: str, note: str, draw: Callable[[], Any]) -> Picture:
    with style.detached(), warnings.catch_warnings(), mpl.rc_context(_SVG):
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        # The page itself has the cautions about the rows.
        warnings.simplefilter("ignore", CircumflexWarning)
        try:
            drawn = draw()
        except CircumflexError as error:
            return Picture(caption, f"Not drawn. {error}")
        figure, text = drawn.figure, io.StringIO()
        if drawn is not figure and drawn.axison:
            _narrow(drawn)
        for shapes in (each for ax in figure.axes for each in ax.collections):
            shapes.set_rasterized(len(shapes.get_offsets()) > _MOST_SHAPES)
        figure.savefig(text, format="svg", dpi=150, metadata={"Date": None, "Creator": None})
    svg = base64.b64encode(_NOT_XML.sub("\ufffd", text.getvalue()).encode()).decode()
    width, height = figure.get_size_inches().tolist()
    return Picture(caption, note, svg, round(width * _PIXELS_PER_INCH), height > 1.4 * width)


@dataclass(frozen=True)
class Section:
    """A heading, with any of these below it, in this order, but for `lines` after the lead.

    `terms` explain a table's words.
    """

    title: str
    lead: str = ""
    summary: Summary | None = None
    table: Table | None = None
    terms: dict[str, str] = field(default_factory=dict)
    pictures: list[Picture] = field(default_factory=list)
    printout: str = ""
    lines: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Contents:
    """A page from top to bottom. A part that is None has nothing to say.

    `results` are the sections on what the model does, and `making` those on how it was made.
    """

    title: str
    about: str
    panels: list[Panel | None]
    cautions: list[str]
    results: list[Section | None]
    making: list[Section | None]


class Sections:
    """Makes the sections about one model, without what the `discretion` hides."""

    def __init__(self, fit: TrainedModel, discretion: Discretion) -> None:
        self.fit, self.record = fit, record_of(fit)
        self.discretion, self.show_rows = discretion, discretion.show_rows

    def drivers(self, drivers: Drivers) -> Section:
        ranking = (
            "How far a prediction moves when a row takes this column's value from another row."
        )
        pictures = [picture("The columns that matter", ranking, lambda: drivers.ranking.plot(10))]
        note = (
            f"The mean prediction for {count(drivers.n_averaged, 'row')}, if they had each value, "
            "with their other columns as they are."
        )
        for name, effect in drivers.effects.items():
            if effect is not None:
                # The ticks along the axis are single rows' values.
                ticks = effect.observed if self.show_rows else effect.observed[:0]
                pictures.append(picture(name, note, replace(effect, observed=ticks).plot))
        lead = (
            "These describe the model, with any wiggles that it has learned by chance. They do not "
            "show that changing a column changes the outcome."
        )
        if drivers.made_up:
            lead += (
                " The model was saved without its rows, so these come from made-up ones, in "
                "which each column is spread as in training but is unrelated to the others."
            )
        return Section("What the predictions depend on", lead, pictures=pictures)

    def held_out(self) -> Section | None:
        if not self.fit.performance:
            return None
        title, lead = "How well it predicts", Standing.in_training(self.fit).in_figures(self.fit)
        if self.record.history is None:
            return Section(title, lead) if lead else None
        pictures = self.prediction_pictures(None, self.record.held_out_predictions())
        has_roc = self.fit.positive is not None and self.record.facts.probabilities
        if has_roc:
            pictures.append(picture("Telling the classes apart", ROC, lambda: roc(self.fit).plot()))
        if has_roc or isinstance(self.record.schema.outcome, Survival):
            caption = f"Can the {'probabilities' if has_roc else 'risks'} be trusted?"
            bins = n_bins(self.record.facts.n_rows)
            pictures.append(
                picture(caption, CALIBRATION, lambda: calibration(self.fit, bins=bins).plot())
            )
        if pictures:
            lead += " Each prediction here comes from a fit that had not seen that row."
        return Section(title, lead.strip(), pictures=pictures)

    def held_out_gains(self) -> Section | None:
        record = self.record
        if not record.has_held_out_chances:
            return None
        basis = "These are held-out rows, each from a fit that had not seen it."
        if record.facts.weighted:
            basis += f" {WEIGHTED}"
        rows, binned = record.held_out_or_binned(), record.estimates.binned
        if binned is not None and not record.has_held_out:
            return self.gains(rows, round(binned.counts.sum()), basis)
        return self.gains(rows, len(rows.per_row()), basis)

    def gains(self, predictions: PredictedRows, n_rows: int, basis: str) -> Section | None:
        """What a list of the likeliest rows finds. `basis` says which `n_rows` they are."""
        if self.fit.positive is None or predictions.prediction.probabilities is None:
            return None
        rows = ScoredRows.from_predictions(predictions, predictions.outcome.positive)
        if not rows.has_both_classes:
            return None
        lift, label, lines, last = Lift(rows), event_name(self.record), [], 0.0
        for tested in _SHARES_TESTED:
            # Two lines that differed by a row or two would tell those rows' outcomes.
            steps = (tested - last, 1 - tested or 1)
            if round(min(steps) * n_rows, 6) >= LEAST_ROWS:
                found, last = lift.found_at(tested), tested
                gain = found / tested
                rate = gain * rows.prevalence
                lines.append((f"top {tested:.0%}", f"{found:.1%}", f"{rate:.1%}", f"{gain:.2f}"))
        if len(lines) < 2:
            return None
        terms = {
            "found": f"the share of all the cases of {label} that are on the list",
            "hit rate": "the share of the list that are real cases",
            "lift": "how many times more it finds than a random list of that length",
        }
        lead = f"What a list finds, if it starts with the likeliest cases of {label}. {basis}"
        return Section("Gains", lead, None, Table.of_rows(("list", *terms), lines), terms)

    def comparison(self, comparison: Comparison) -> Section:
        summary, pictures = summarise_comparison(comparison, self.show_rows), []
        if len(comparison.fits) > 1:
            note = "A box holds the middle half of a model's scores. The table gives the means."
            pictures.append(picture("Scores in each resample", note, comparison.plot))
        fits = {
            k: each for k, each in comparison.fits.items() if record_of(each).facts.probabilities
        }
        if comparison.leader.positive is not None and len(fits) > 1:
            pictures.append(picture("Telling the classes apart", ROC, lambda: roc_plot(fits)))
        null = self.record.schema.outcome.null_name
        rival = "having no model" if null == "null" else "the naive forecast"
        lead = f"{_RESAMPLING} Every method had the same rows. '{null}' is {rival}."
        return Section(summary.title, lead, summary, terms=_terms(summary), pictures=pictures)

    def tuning(self) -> Section:
        summary, pictures = summarise(self.fit, self.show_rows), []
        lead = _RESAMPLING if self.fit.performance else ""
        if self.fit.knots and not self.show_rows:
            # A spline's outer knots are its column's extremes.
            steps = [
                line for line in summary.steps if not any(term in line for term in self.fit.knots)
            ]
            summary = replace(summary, steps=steps)
        if len(self.record.board.candidates) > 1:
            lead += " Tuning does that for several settings, and keeps the one that is marked."
        if self.fit.performance:
            pictures.append(
                picture("Resampled scores", "The scores on held-out rows.", self.fit.plot)
            )
        title = f"How it was made: {summary.title}"
        return Section(title, lead, summary, terms=_terms(summary), pictures=pictures)

    def final_model(self) -> Section | None:
        model, pictures = self.fit.final_model, []
        printout = str(model) if self._may_print(model) else ""
        if isinstance(model, TreeLearner) and printout:
            note = "Follow the rules down. A box has its prediction, and its number of rows as n."
            pictures.append(picture("The tree", note, lambda: tree_plot(self.fit)))
        if self.record.history is not None and self.record.schema.outcome.kind == "regression":
            pictures += self._residual_pictures()
        leads, table, terms = self._equation()
        if isinstance(model, LinearModel):
            leads.append(model.untested_)
        if isinstance(model, TreeLearner) and not printout:
            leads.append(
                "The tree is not shown, since it names rare labels or has very small leaves."
            )
        lead = " ".join(filter(None, leads))
        if not (lead or table or pictures or printout):
            return None
        return Section("The final model", lead, None, table, terms, pictures, printout)

    def data(self) -> Section | None:
        if self.record.history is None or not self.record.schema.columns:
            return None
        data, rows = self.record.history.data, []
        for at, column in enumerate(data.columns[:_MOST_ROWS]):
            values = data.cells([at])[:, 0]
            known = values[~np.isnan(values)]
            ends = self.discretion.ends(known) if column.is_numeric and len(known) else None
            if ends is None:
                held = count(len(np.unique(known)), "level" if column.is_category else "value")
            else:
                held = " to ".join(map(cell, decode_column(ends, column).tolist()))
            rows.append((column.title, column.kind, f"{len(values) - len(known):,}", held))
        table = Table.of_rows(("predictor", "type", "missing", "values"), rows)
        lead = _the_first(data.n_columns, "predictors")
        if not self.show_rows:
            lead += f" Ranges are rounded, and leave out the {LEAST_ROWS - 1} rows at each end."
        return Section("The training data", lead.strip(), table=table)

    def prediction_pictures(self, new: Any, predictions: PredictedRows) -> list[Picture]:
        """The plot of predictions against the truth, if the outcome has one, for the `new` rows."""
        outcome = self.record.schema.outcome
        if outcome.classes:
            caption = "Predicted against true classes"
            if new is None:
                caption += ", in all resamples"
            return [picture(caption, _CONFUSION, lambda: tabulate(predictions).plot())]
        if isinstance(outcome, Survival):
            draw = functools.partial(
                risk_groups_plot, self.fit, new, 3, None, every_step=self.show_rows
            )
            caption = "Incidence" if outcome.has_competing else "Survival"
            return [picture(f"{caption} by predicted risk", _RISK_GROUPS, draw)]
        if not outcome.is_among(REGRESSION):
            return []
        caption = "True against predicted"
        if self.show_rows:
            return [picture(caption, _OBSERVED, lambda: observed_plot(predictions))]
        rows, names = predictions.per_row(), ("Predicted", "Observed")
        draw = functools.partial(
            binned_plot, rows.prediction.values, rows.observed, rows.outcome.name
        )
        note = f"{_BANDS} On the dashed line, the predictions are right on average."
        return [picture(caption, note, lambda: draw(names, slope=1))]

    def _may_print(self, model: Any) -> bool:
        """Other models' printouts can have rows' own values, as knots or as the ranges of rules."""
        if self.show_rows:
            return True
        if isinstance(model, TreeLearner):
            is_plain = min(node.n_rows for node in model.tree_nodes()) >= LEAST_ROWS
        else:
            is_plain = isinstance(model, LinearModel)
        return is_plain and not self.discretion.mentions(str(model))

    def _residual_pictures(self) -> list[Picture]:
        fitted = "A residual is a training row's error. They should lie evenly around 0."
        bell = "Dots on the line are errors that follow a bell curve."
        if self.show_rows:
            return [
                picture("Residuals", fitted, lambda: diagnostic_plot(self.fit, "fitted")),
                picture("Residuals", bell, lambda: diagnostic_plot(self.fit, "qq")),
            ]
        table = residual_table(self.record).dropna()
        title = f"Residuals for {self.record.schema.outcome.name}"
        residuals = table["residual"].to_numpy()
        by_fit = table["fitted"].to_numpy(), residuals, title, ("Fitted value", "Residual"), 0
        by_rank = normal_quantiles(residuals), residuals, title, ("Normal quantile", "Residual")
        return [
            picture("Residuals", f"{fitted} {_BANDS}", lambda: binned_plot(*by_fit)),
            picture(
                "Residuals", f"{bell} {_BANDS}", lambda: binned_plot(*by_rank, residuals.std())
            ),
        ]

    def _equation(self) -> tuple[list[str], Table | None, dict[str, str]]:
        try:
            table = self.fit.coefficient_table()
        except CircumflexError:
            return [], None, {}
        table = table[table["estimate"] != 0]
        titles = {column.name: column.title for column in self.record.predictor.design}
        is_rare = table.index.get_level_values(-1).isin(self.discretion.terms)
        table = table[~is_rare]
        leads, table = [_the_first(len(table), "coefficients")], table.head(_MOST_ROWS)
        if is_rare.any():
            n_rare = count(int(is_rare.sum()), "coefficient")
            leads.append(
                f"Not shown, for being of labels or words that very few rows may have: {n_rare}."
            )

        def title(key: Any) -> str:
            *equation, name = key if isinstance(key, tuple) else (key,)
            return ", ".join([*map(str, equation), titles.get(name, str(name))])

        columns = {"term": list(map(title, table.index))}
        columns["estimate"] = [rounded(value, 4) for value in table["estimate"]]
        terms = {"estimate": _ESTIMATE}
        if isinstance(self.fit.final_model, OrdinalClassifier):
            terms["a|b"] = "the cut in the score between those two classes, which is no slope"
        if table["p"].notna().any():
            columns["95% interval"] = list(map(span, table["lower"], table["upper"]))
            columns["p"] = [
                "" if math.isnan(p) else "< 0.001" if p < 0.001 else f"{p:.3f}" for p in table["p"]
            ]
            terms["p"] = "how often chance alone would give an estimate this far from 0"
        if table["estimate"].isna().any():
            terms["NA"] = "a term that only repeats others, and so has no estimate"
        return leads, Table(columns), terms


def n_bins(n_rows: int) -> int:
    """For a calibration curve, so that no bin is of a row or two."""
    return int(np.clip(n_rows // (2 * LEAST_ROWS), 1, 10))


def _narrow(ax: Any) -> None:
    """One panel at a phone's width. Its title starts at the edge, to leave it room."""
    figure, title = ax.figure, ax.get_title("left")
    has_rows = ax.yaxis_inverted()
    figure.set_size_inches(_WIDTH, figure.get_figheight() * (1 if has_rows else 0.85))
    ax.set_title("", loc="left")
    figure.suptitle(title, x=0.01, ha="left", size=9.5, parse_math=False)


def _terms(summary: Summary) -> dict[str, str]:
    return glossary(summary.table.columns if summary.table else ())


def _the_first(total: int, noun: str) -> str:
    return f"These are the first {_MOST_ROWS} of {total:,} {noun}." if total > _MOST_ROWS else ""

"""HTML for a notebook, and reports that work offline."""

from __future__ import annotations

import base64
import io
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from circumflex.core.errors import CircumflexError
from circumflex.core.files import PathLike, check_output
from circumflex.metrics.confusion import tabulate
from circumflex.report.comparison_summary import summarise_comparison
from circumflex.report.html import render, write_page
from circumflex.report.layout import setting
from circumflex.report.summary import Table, summarise
from circumflex.results.comparison import Comparison
from circumflex.results.curves import calibration, roc
from circumflex.results.importance import var_imp
from circumflex.results.trained import TrainedModel
from circumflex.tables.encoding import decode_column

_MOST_COLUMNS = 60
_DPI = 130

Drawing = tuple[str, Callable[[], Any]]


def model_fragment(fit: TrainedModel) -> str:
    return render("fragment.html", summary=summarise(fit))


def comparison_fragment(comparison: Comparison) -> str:
    return render("fragment.html", summary=summarise_comparison(comparison))


def write_model_report(fit: TrainedModel, path: PathLike) -> None:
    check_output(path)
    _write(path, [(summarise(fit), _pictures(_model_drawings(fit)))], fit)


def write_comparison_report(comparison: Comparison, path: PathLike) -> None:
    check_output(path)
    best = comparison.best
    overview = summarise_comparison(comparison), _pictures(_comparison_drawings(comparison))
    _write(path, [overview, (summarise(best), _pictures(_model_drawings(best)))], best)


def _write(path: PathLike, sections: list[Any], fit: TrainedModel) -> None:
    columns = None if fit.history is None or not fit.schema.columns else _column_table(fit)
    hidden = max(len(fit.schema.columns) - _MOST_COLUMNS, 0)
    context = {"columns": columns, "hidden": hidden, "final_model": str(fit.final_model)}
    write_page(path, "report.html", sections=sections, **context)


def _model_drawings(fit: TrainedModel) -> Iterator[Drawing]:
    from circumflex.report.plots.diagnostics import diagnostic_plot
    from circumflex.report.plots.survival import kaplan_meier_plot
    from circumflex.report.plots.tree import tree_plot

    if fit.performance:
        yield "Resampled scores", fit.plot
    if fit.schema.columns:
        yield "Importance of the predictors", lambda: var_imp(fit).plot()
    if fit.classes and fit.performance:
        yield (
            "Held-out predictions of all resamples",
            lambda: tabulate(fit.held_out_answers()).plot(),
        )
    if fit.positive is not None and fit.performance and fit.facts.probabilities:
        yield "ROC curve of held-out probabilities, averaged per row", lambda: roc(fit).plot()
        yield "Calibration of held-out probabilities", lambda: calibration(fit).plot()
    if "survival" in fit.schema.outcome.outputs:
        if fit.performance:
            yield "Survival by held-out risk", lambda: kaplan_meier_plot(fit)
            yield "Calibration of held-out risks", lambda: calibration(fit).plot()
    elif not fit.classes:
        yield "Residuals of the training rows", lambda: diagnostic_plot(fit, ["fitted", "qq"])
    if hasattr(fit.final_model, "tree_nodes"):
        yield "The tree", lambda: tree_plot(fit)


def _comparison_drawings(comparison: Comparison) -> Iterator[Drawing]:
    from circumflex.report.plots.scores import roc_plot

    if len(comparison.fits) > 1:
        yield "Scores in each resample", comparison.plot
    fits = {name: fit for name, fit in comparison.fits.items() if fit.facts.probabilities}
    if comparison.leader.positive is not None and len(fits) > 1:
        yield "ROC curves of held-out probabilities, averaged per row", lambda: roc_plot(fits)


def _pictures(drawings: Iterator[Drawing]) -> list[dict[str, Any]]:
    """Each plot as a PNG, or the reason that it cannot be drawn."""
    from circumflex.report.plots.style import detached

    pictures = []
    for caption, draw in drawings:
        try:
            with detached():
                figure, image = draw().figure, io.BytesIO()
        except CircumflexError as error:
            pictures.append({"caption": f"{caption}: not drawn. {error}", "png": None})
            continue
        figure.savefig(image, format="png", dpi=_DPI, metadata={"Software": None})
        png, wide = base64.b64encode(image.getvalue()).decode(), figure.get_figwidth() > 7
        pictures.append({"caption": caption, "png": png, "wide": wide})
    return pictures


def _column_table(fit: TrainedModel) -> Table:
    data = fit.kept_history().data
    rows = []
    for column, values in zip(data.columns[:_MOST_COLUMNS], data.x.T, strict=False):
        known = values[~np.isnan(values)]
        if column.kind == "text":
            held = f"{len(np.unique(known)):,} distinct texts"
        elif column.is_category or not len(known):
            held = f"{len(column.levels):,} levels"
        else:
            ends = decode_column(np.array([known.min(), known.max()]), column).tolist()
            held = " to ".join(str(e)[:10] if column.kind == "date" else _number(e) for e in ends)
        rows.append((column.name, column.kind, f"{len(values) - len(known):,}", held))
    headings = ("predictor", "type", "missing", "values")
    return Table(dict(zip(headings, map(list, zip(*rows, strict=True)), strict=True)), named=True)


def _number(value: Any) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else setting(value)

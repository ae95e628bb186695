"""The printouts of a trained model, a comparison and importance."""

from __future__ import annotations

import numpy as np

from circumflex.core.errors import count, either
from circumflex.report.comparison_summary import summarise_comparison
from circumflex.report.layout import cell, figures, grid, paragraphs, wrapped
from circumflex.report.summary import Summary, Table, summarise
from circumflex.results.comparison import Comparison
from circumflex.results.effects import Effect
from circumflex.results.explanation import Explanation
from circumflex.results.importance import Importance
from circumflex.results.trained import TrainedModel

_MOST_PREDICTORS, _MOST_POINTS = 20, 10


def model_text(fit: TrainedModel) -> str:
    return summary_text(summarise(fit))


def summary_text(summary: Summary) -> str:
    steps = f"Preprocessing:\n{wrapped(summary.steps, '  - ')}\n" if summary.steps else ""
    return paragraphs(
        summary.title,
        wrapped(summary.data),
        wrapped(summary.cautions, "! "),
        steps + wrapped([f"Resampling: {summary.resampling}"]),
        table_text(summary.table) if summary.table else "",
        wrapped(summary.verdicts),
        f"Notes:\n{wrapped(summary.notes, '  - ')}" if summary.notes else "",
    )


def table_text(table: Table) -> str:
    marks = ["*" if row == table.marked else " " for row in range(len(table.rows))]
    columns = [[name, *cells] for name, cells in table.columns.items()]
    first = columns.pop(0)
    width = max(map(len, first))
    aligned = [cell.ljust(width) if table.named else cell.rjust(width) for cell in first]
    stubs = [f"{mark} {cell}" for mark, cell in zip([" ", *marks], aligned, strict=True)]
    return grid(stubs, columns, gap="  ")


def comparison_text(comparison: Comparison) -> str:
    return summary_text(summarise_comparison(comparison))


def importance_text(result: Importance) -> str:
    top = result.importance.head(_MOST_PREDICTORS)
    shown = f", the top {len(top)} of {len(result.importance):,}" * (
        len(top) < len(result.importance)
    )
    title = f"Importance for {result.method}, by {result.measure}{shown}"
    cells = [f"{value:.2f}" for value in top] if top.max() == 100 else figures(top.tolist())
    return paragraphs(title, grid(list(top.index), [cells], gap="  ") if cells else "")


def effect_text(effect: Effect) -> str:
    """A row for each point, or for some of a number's, and a column for each class."""
    curve, keys = effect.curve, ["value", "value2"][: len(effect.columns)]
    labels = list(curve["class"].unique()) if "class" in curve else ["prediction"]
    points = curve[keys].iloc[:: len(labels)]
    shown = np.ones(len(points), dtype=bool)
    for key in (key for key in keys if points[key].dtype.kind in "fM"):
        values = points[key].unique()
        some = np.linspace(0, len(values) - 1, _MOST_POINTS // len(keys)).round().astype(int)
        shown &= points[key].isin(values[some]).to_numpy()
    answers = curve["prediction"].to_numpy().reshape(len(points), -1)[shown]
    named = zip(effect.columns, keys, strict=True)
    stubs, *columns = ([name, *map(cell, points[key][shown])] for name, key in named)
    columns += [[str(a), *figures(b.tolist())] for a, b in zip(labels, answers.T, strict=True)]
    return paragraphs(
        f"Effect of {' and '.join(effect.columns)} on {effect.measure}, by {effect.way}",
        grid(stubs, columns, gap="  "),
        f"{either('.curve has', '--output writes')} all {len(points):,} points."
        * (not shown.all()),
    )


def explanation_text(result: Explanation) -> str:
    table = result.contributions
    sizes = table.abs().mean().sort_values(ascending=False, kind="stable").head(_MOST_PREDICTORS)
    if len(table) == 1:
        given = [cell(value) for value in result.values.iloc[0][sizes.index]]
        columns = [["value", *given], ["adds", *figures(table.iloc[0][sizes.index].tolist())]]
        base, whole = figures([float(np.mean(result.base)), result.prediction.iloc[0]])
        closing = [f"They take it from the background's {base} to {whole}."]
    else:
        columns, closing = [["mean size", *figures(sizes.tolist())]], []
    error = f"Sampled, with standard errors of at most {result.errors.max().max():.2g}."
    return paragraphs(
        f"Contributions to {result.measure_of(slice(None))}, in {count(len(table), 'row')}",
        grid(["", *sizes.index], columns, gap="  "),
        wrapped([*closing, "They are exact for the background." if result.exact else error]),
    )

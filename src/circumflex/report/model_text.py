"""The printout of a trained model."""

from __future__ import annotations

from circumflex.report.layout import grid, paragraphs, wrapped
from circumflex.report.summary import Summary, Table, summarise
from circumflex.results.trained import TrainedModel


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

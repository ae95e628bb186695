"""The command that forecasts with a saved model."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

import typer

from circumflex.cli import files
from circumflex.cli.files import DataFile, SavedModel
from circumflex.cli.options import Destination, OutcomeScale
from circumflex.core.errors import CircumflexError
from circumflex.core.files import check_output, replacing


@dataclass
class FutureFile(DataFile):
    data: Annotated[
        str, typer.Argument(help="The coming rows, if it has other predictors.", metavar="[FUTURE]")
    ] = ""


def forecast(
    saved: SavedModel,
    scale: OutcomeScale,
    file: FutureFile,
    history: Annotated[
        str | None, typer.Option(help="Later rows, to forecast from their end.", metavar="DATA")
    ] = None,
    level: Annotated[float, typer.Option(help="The share that the bounds are to hold.")] = 0.9,
    output: Destination = None,
    plot: Annotated[
        Path | None, typer.Option(help="Draw the largest series.", metavar="FILE.png")
    ] = None,
) -> None:
    """Forecast each series with a saved model, and give bounds."""
    inputs = [str(saved.model), *filter(None, [file.data, history])]
    files.check_destination(output, *inputs)
    if plot is not None:
        check_output(plot, inputs)
        if plot.suffix.lower() not in (".png", ".svg", ".pdf"):
            raise CircumflexError(f"--plot writes a .png, .svg or .pdf file, not '{plot.name}'.")
    schema, future, known = saved.shipped.schema, None, None
    if file.data:
        future = file.read_for(saved, *schema.needed)
    if history is not None:
        columns = [*schema.columns, *schema.outcome_columns]
        table = replace(file, data=history).open(columns, schema.reading)
        known = table.require([column.name for column in columns if column.name in table.frame])
    made = saved.fit.forecast(future, known, level, original_scale=scale.asked)

    def write_table() -> None:
        with files.table_to(output) as written:
            written.add(made, set())

    def draw(path: Path) -> None:
        from circumflex.report.plots import style

        with style.detached(), replacing(path) as written:
            made.plot().figure.savefig(written, format=path.suffix[1:].lower(), dpi=150)

    files.attempt_each([write_table, *files.writing(draw, "plot", plot)])
    saved.tell_scale(scale)

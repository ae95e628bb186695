"""The commands that write a saved model for a reader: an equation, points, or a picture."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer

import circumflex
from circumflex.cli import files
from circumflex.cli.files import OptionalDataFile, SavedModel
from circumflex.cli.options import AsJson, CutOff
from circumflex.core.errors import CircumflexError
from circumflex.core.files import check_output, replacing

RiskTime = Annotated[float | None, typer.Option(help="For Surv(): when to give the risk.")]


def equation(saved: SavedModel, time: RiskTime = None, threshold: CutOff = None) -> None:
    """Write a saved model out, as lines that a reader can compute."""
    saved.use_threshold(threshold)
    print(saved.fit.equation(time))


def score_card(
    saved: SavedModel,
    file: OptionalDataFile,
    time: RiskTime = None,
    bands: Annotated[
        list[str] | None,
        typer.Option(help="Where a column's bands start. May be repeated.", metavar="age=50,60"),
    ] = None,
    unit: Annotated[
        float | None, typer.Option(help="What a point adds to the linear predictor.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Give whole points for a saved model, and what the rounding costs on a table."""
    frame = None
    if file.data:
        schema = saved.shipped.schema
        table = file.open([*schema.needed, *saved.scored_columns()], schema.reading)
        frame = table.require([column.name for column in schema.needed])
    card = saved.fit.score_card(time, frame, bands=_by_column(bands, "--bands"), unit=unit)
    if as_json:
        files.print_json(card.to_dict())
    else:
        print(card)


def nomogram(
    saved: SavedModel,
    output: Annotated[Path, typer.Option(help="A .png, .svg or .pdf file to write.")],
    times: Annotated[
        str | None, typer.Option(help="For Surv(): when to give the risk, as 365,730.")
    ] = None,
    values: Annotated[
        list[str] | None,
        typer.Option(help="A column's values to mark. May be repeated.", metavar="age=30,50,70"),
    ] = None,
) -> None:
    """Draw a saved model as a nomogram."""
    from circumflex.report.plots import style

    check_output(output, [saved.model])
    if output.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise CircumflexError(f"--output writes a .png, .svg or .pdf file, not '{output.name}'.")
    asked, marks = times.split(",") if times else None, _by_column(values, "--values")

    def draw(path: Path) -> None:
        with style.detached():
            figure = circumflex.nomogram(saved.fit, asked, values=marks).figure
        with replacing(path) as written:
            figure.savefig(written, format=path.suffix[1:].lower(), dpi=200)

    files.attempt_each(files.writing(draw, "nomogram", output))


def _by_column(given: list[str] | None, option: str) -> dict[str, Any]:
    parts = [each.rpartition("=") for each in given or ()]
    if not all(name for name, _, _ in parts):
        raise CircumflexError(f"{option} takes a column and its values, as in age=50,60,70.")
    return {name: values.split(",") for name, _, values in parts}

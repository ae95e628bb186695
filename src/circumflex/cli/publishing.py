"""The commands that give a paper what it needs of a saved model."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

import circumflex
from circumflex.cli import files
from circumflex.cli.files import OptionalDataFile, SavedModel
from circumflex.cli.options import AsJson, CutOff, RiskTime
from circumflex.core.errors import CircumflexError
from circumflex.core.files import check_output, replacing


def assumptions(
    saved: SavedModel,
    file: OptionalDataFile,
    plot: Annotated[Path | None, typer.Option(help="A .png, .svg or .pdf of residuals.")] = None,
    as_json: AsJson = False,
) -> None:
    """Test a regression's assumptions, on the table that it was trained on."""
    _check_picture(plot, "--plot", saved)
    frame = None
    if file.data:
        frame = file.read_for(saved, *saved.training_columns())
    checked = saved.fit.check_assumptions(frame)
    if as_json:
        files.print_json({"tests": checked.table.to_dict("records"), "advice": checked.advice})
    else:
        print(checked)
    files.attempt_each(files.writing(partial(_draw, checked.plot), "plot", plot))


def contrast(
    saved: SavedModel,
    at: Annotated[list[str], typer.Option(help="One side. May be repeated.", metavar="age=70")],
    against: Annotated[list[str], typer.Option(help="The other side.", metavar="age=50")],
    exponentiate: Annotated[
        bool, typer.Option("--exponentiate", help="Give an odds, rate or hazard ratio.")
    ] = False,
    level: Annotated[float, typer.Option(help="The interval's confidence.")] = 0.95,
    as_json: AsJson = False,
) -> None:
    """Compare a saved model's linear predictor at two sets of values."""
    sides = []
    for given in (at, against):
        if not all("=" in each for each in given):
            raise CircumflexError("--at and --against take a column and its value, as in age=70.")
        sides.append(dict(each.split("=", 1) for each in given))
    found = saved.fit.contrast(sides[0], sides[1], exponentiate, level)
    if as_json:
        files.print_json(found.to_dict())
    else:
        table = found.to_frame().T.to_string(index=False, float_format="{:.4g}".format)
        print(found.name, table, sep="\n\n")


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
    _check_picture(output, "--output", saved)
    asked, marks = times.split(",") if times else None, _by_column(values, "--values")
    picture = partial(circumflex.nomogram, saved.fit, asked, values=marks)
    files.attempt_each(files.writing(partial(_draw, picture), "nomogram", output))


def _check_picture(path: Path | None, option: str, saved: SavedModel) -> None:
    if path is not None:
        check_output(path, [saved.model])
        if path.suffix.lower() not in (".png", ".svg", ".pdf"):
            raise CircumflexError(f"{option} writes a .png, .svg or .pdf file, not '{path.name}'.")


def _draw(picture: Callable[[], Any], path: Path) -> None:
    from circumflex.report.plots import style

    with style.detached():
        figure = picture().figure
    with replacing(path) as written:
        figure.savefig(written, format=path.suffix[1:].lower(), dpi=200)


def _by_column(given: list[str] | None, option: str) -> dict[str, Any]:
    parts = [each.rpartition("=") for each in given or ()]
    if not all(name for name, _, _ in parts):
        raise CircumflexError(f"{option} takes a column and its values, as in age=50,60,70.")
    return {name: values.split(",") for name, _, values in parts}

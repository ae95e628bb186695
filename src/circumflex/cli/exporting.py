"""The command that writes a saved model as a SQL query or an ONNX file."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from circumflex.cli import files, options
from circumflex.cli.files import SavedModel
from circumflex.cli.options import CutOff, OutcomeScale, SurvivalTimes
from circumflex.core.errors import CircumflexError
from circumflex.core.files import check_output, replacing

_for_sql = options.panel("For a query")


def export(
    saved: SavedModel,
    scale: OutcomeScale,
    output: Annotated[
        Path | None,
        typer.Option(help="A .sql or .onnx file to write. Without it, a query is printed."),
    ] = None,
    dialect: Annotated[
        str | None, _for_sql("duckdb (the default), postgres or sqlite.", "NAME")
    ] = None,
    table: Annotated[str | None, _for_sql("The table with the rows (new_rows).", "NAME")] = None,
    keep: Annotated[
        list[str] | None,
        _for_sql("The table's columns to carry along.", "COLUMN", "--keep", "--id"),
    ] = None,
    threshold: CutOff = None,
    times: SurvivalTimes = None,
) -> None:
    """Write a saved model as a SQL query, or as an ONNX file."""
    from circumflex.results import exporting

    suffix = ".sql" if output is None else output.suffix.lower()
    if suffix not in (".sql", ".onnx"):
        raise CircumflexError(f"Cannot tell what to write to '{output}'. End it in .sql or .onnx.")
    if suffix == ".onnx" and (dialect or table or keep):
        raise CircumflexError(
            "--dialect, --table and --keep are for a query. Leave them out, or write a .sql file."
        )
    if output is not None:
        check_output(output, [saved.model])
    saved.use_threshold(threshold)
    outputs = saved.outputs(scale, times=times)

    def query() -> str:
        columns = saved.shipped.schema.table_names
        lists = ([given] if given in columns else given.split(",") for given in keep or ())
        kept = [name.strip() for each in lists for name in each]
        return exporting.to_sql(outputs, table or "new_rows", dialect or "duckdb", kept)

    def write(path: Path) -> None:
        if suffix == ".onnx":
            exporting.to_onnx(outputs, path)
            return
        text = query()
        with replacing(path) as file:
            file.write(f"{text}\n".encode())

    if output is None:
        print(query())
    files.attempt_each(files.writing(write, "query" if suffix == ".sql" else "model", output))
    saved.tell_scale(scale)

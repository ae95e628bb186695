"""What commands read and write: the DATA and MODEL arguments, tables, JSON and other files."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryFile
from typing import TYPE_CHECKING, Annotated, Any

import typer

import circumflex
from circumflex.cli.options import OutcomeScale, panel
from circumflex.core.errors import CircumflexError, count, worded
from circumflex.core.files import PathLike, check_output

if TYPE_CHECKING:
    import pandas as pd

    from circumflex import TrainedModel
    from circumflex.core.dataset import Column
    from circumflex.results.predicting import TablePredictor
    from circumflex.results.prediction_table import Outputs
    from circumflex.tables.files.writing import Spool
    from circumflex.tables.reading import FileTable, ReadOptions

#: Prints or writes one of a command's results.
Delivery = Callable[[], None]

_BUNDLED = "dataset:"
_file = panel("Reading the file, where it is ambiguous")


@dataclass
class SavedModel:
    """The MODEL argument, and what it may hold."""

    model: Annotated[Path, typer.Argument(help="A file that --save wrote.", metavar="MODEL")]
    trust: Annotated[
        list[str] | None,
        typer.Option(help="A type in the model file to trust. May be repeated.", metavar="TYPE"),
    ] = None

    @cached_property
    def fit(self) -> TrainedModel:
        return circumflex.load(self.model, trusted=self.trust or ())

    @property
    def shipped(self) -> TablePredictor:
        from circumflex.results.trained import shipped_part

        return shipped_part(self.fit)

    def use_threshold(self, threshold: str | None) -> None:
        if threshold is not None:
            self.fit = self.fit.with_threshold(threshold)

    def outputs(
        self,
        scale: OutcomeScale,
        level: float | None = None,
        times: str | None = None,
        risk: bool = False,
    ) -> Outputs:
        from circumflex.results.prediction_table import Outputs

        return Outputs.of(self.fit, scale.asked, level, times.split(",") if times else None, risk)

    def tell_scale(self, scale: OutcomeScale) -> None:
        for note in self.shipped.rescaling_notes(scale.asked):
            print(worded(note), file=sys.stderr)

    def scored_columns(self) -> list[Column | str]:
        """What it takes to score it, beside its predictors."""
        schema = self.shipped.schema
        roles = schema.read_as("weights", "groups", "baseline")
        return [*schema.outcome_columns, *roles]

    def training_columns(self) -> list[Column | str]:
        schema = self.shipped.schema
        return [*self.scored_columns(), *schema.columns, *schema.read_as("time")]


@dataclass
class DataFile:
    """The DATA argument, and how to read it."""

    data: Annotated[
        str,
        typer.Argument(help="A table file, - for standard input, or dataset:NAME.", metavar="DATA"),
    ]
    sheet: Annotated[
        str | None, _file("A sheet's name or number, or a table in a database, rda or zip.")
    ] = None
    header: Annotated[
        bool, _file("Whether a line has the column names.", None, "--header/--no-header")
    ] = True
    header_line: Annotated[int | None, _file("The line with the column names.", "N")] = None
    skip_lines: Annotated[list[str] | None, _file("Lines to pass over.", "2,3")] = None
    separator: Annotated[str | None, _file("The character between cells, tab or space.")] = None
    encoding: Annotated[str | None, _file("If not UTF-8 or UTF-16. Windows-1252 is assumed.")] = (
        None
    )
    decimal: Annotated[str | None, _file("The decimal mark: . or ,")] = None
    day_first: Annotated[
        bool | None, _file("How to read 01/02/2024.", None, "--day-first/--month-first")
    ] = None
    missing: Annotated[list[str] | None, _file("A missing value's spelling.", "WORD")] = None
    labels: Annotated[list[str] | None, _file("A label that looks missing, like NA.", "WORD")] = (
        None
    )
    text: Annotated[list[str] | None, _file("A column to read as labels.", "COLUMN")] = None
    case: Annotated[str | None, _file("keep or merge labels that differ in letter case.")] = None

    def open(self, known: Sequence[Column | str] | None = None, trained: Any = None) -> FileTable:
        from circumflex.tables.reading import FileTable, open_table

        if self.data.startswith(_BUNDLED):
            return FileTable(circumflex.load_dataset(self.data.removeprefix(_BUNDLED)))
        return open_table(self.data, self._options(), known, trained)

    def read_for(self, saved: SavedModel, *columns: Column | str | None) -> pd.DataFrame:
        """The model's own columns as it read them, and those given by name as in any file."""
        known = [column for column in reversed(columns) if column is not None]
        names = [column if isinstance(column, str) else column.name for column in known]
        return self.open(known, saved.shipped.schema.reading).require(names)

    def chunks(
        self, known: Sequence[Column | str], trained: Any, kept: Collection[str] | None
    ) -> Iterator[FileTable]:
        from circumflex.tables.reading import read_chunks

        if self.data.startswith(_BUNDLED):
            return iter([self.open()])
        return read_chunks(self.data, self._options(), known, trained, kept)

    def _options(self) -> ReadOptions:
        from circumflex.tables.reading import ReadOptions

        given = {k: value for k, value in vars(self).items() if value is not None and k != "data"}
        lines = [line.strip() for each in self.skip_lines or () for line in each.split(",")]
        if not all(line.isdecimal() for line in lines):
            raise CircumflexError("--skip-lines takes the numbers of lines, such as 2 or 2,3.")
        given["skip_lines"] = list(map(int, lines))
        return ReadOptions(**given)


@dataclass
class OptionalDataFile(DataFile):
    data: Annotated[str, typer.Argument(help="A table file, if any.", metavar="[DATA]")] = ""


def print_json(contents: Any) -> None:
    from circumflex.core.display import plain

    print(json.dumps(plain(contents), indent=2, allow_nan=False))


def check_destination(output: Path | None, *inputs: PathLike) -> None:
    from circumflex.tables.files.writing import check_table_output

    if output is not None:
        check_output(output, inputs)
        check_table_output(output)


@contextmanager
def table_to(output: Path | None) -> Iterator[Spool]:
    """Takes a table part by part, and then writes it to the file or to standard output."""
    from circumflex.tables.files.writing import Spool

    with TemporaryFile() as scratch:
        spool = Spool(scratch, output)
        yield spool
        spool.write()
    if output is not None:
        print(f"Wrote {count(spool.n_rows, 'row')} to {output}", file=sys.stderr)


def writing(write: Callable[[Path], None], kind: str, path: Path | None) -> list[Delivery]:
    """The delivery of a file, if one was asked for."""
    if path is None:
        return []

    def write_and_say() -> None:
        write(path)
        print(f"Wrote the {kind} to {path}", file=sys.stderr)

    return [write_and_say]


def attempt_each(deliveries: list[Delivery]) -> None:
    """A closed pipe or a full disk must not cost the user the rest. The first error comes last."""
    errors: list[Exception] = []
    for delivery in deliveries:
        try:
            delivery()
        except (CircumflexError, OSError) as error:
            errors.append(error)
    if errors:
        raise min(errors, key=lambda error: isinstance(error, BrokenPipeError))

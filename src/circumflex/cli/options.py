"""The options that commands share, in groups. Each group is a dataclass."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

Data = Annotated[
    str, typer.Argument(help="A table file, - for standard input, or dataset:NAME.", metavar="DATA")
]
Model = Annotated[Path, typer.Argument(help="A file that --save wrote.", metavar="MODEL")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Destination = Annotated[
    Path | None, typer.Option(help="A .csv, .tsv, .parquet or .xlsx file to write.")
]
Keep = Annotated[
    list[str] | None,
    typer.Option("--keep", "--id", help="Columns to carry along.", metavar="COLUMN"),
]
OriginalScale = Annotated[
    bool, typer.Option("--original-scale", help="Undo a transformed outcome: its median.")
]
OriginalMean = Annotated[
    bool,
    typer.Option("--original-mean", help="Give a transformed outcome's mean on its own scale."),
]
Trust = Annotated[
    list[str] | None,
    typer.Option(help="A type in the model file to trust. May be repeated.", metavar="TYPE"),
]


def _in(panel: str) -> Callable[..., Any]:
    def option(text: str, metavar: str | None = None, *names: str) -> Any:
        return typer.Option(*names, help=text, metavar=metavar, rich_help_panel=panel)

    return option


_question, _tuning, _running = _in("What to predict"), _in("Resampling and tuning"), _in("Running")
_scoring = _in("Scoring")
_file, _output = _in("Reading the file, where it is ambiguous"), _in("Output")


@dataclass
class Question:
    target: Annotated[str | None, _question("The column to predict, from the rest.", "COLUMN")] = (
        None
    )
    formula: Annotated[str | None, _question("A formula, such as 'y ~ a + log(b)'.")] = None
    task: Annotated[str | None, _question("classification, regression or ordered.")] = None
    levels: Annotated[
        str | None, _question("Ordered classes, from the lowest.", "LOW,MID,HIGH")
    ] = None
    quantiles: Annotated[str | None, _question("Quantiles to predict.", "0.1,0.5,0.9")] = None
    positive: Annotated[str | None, _question("The event class, of two.", "CLASS")] = None
    weights: Annotated[str | None, _question("Each row's weight.", "COLUMN")] = None
    groups: Annotated[str | None, _question("Rows to keep on one side of a split.", "COLUMN")] = (
        None
    )
    independent: Annotated[
        bool, _question("Split equal rows like any others.", None, "--no-groups")
    ] = False
    time: Annotated[str | None, _question("The order of the rows.", "COLUMN")] = None


@dataclass
class Scoring:
    metric: Annotated[str | None, _scoring("Such as ROC or MAE; or a list with commas.")] = None
    eval_times: Annotated[
        str | None, _scoring("For Surv(): when to score, as 365,730.", "TIMES")
    ] = None
    baseline: Annotated[str | None, _scoring("Existing predictions to beat.", "COLUMN")] = None
    holdout: Annotated[float | None, _scoring("A share of rows to test on, such as 0.25.")] = None
    refit: Annotated[
        bool, _scoring("After --holdout, refit on all rows for --save.", None, "--refit")
    ] = False
    seed: Annotated[int, _scoring("Fixes every split and fit.", "N")] = 0


@dataclass
class Tuning:
    resampling: Annotated[
        str | None,
        _tuning(
            "boot (the default), boot632, optimism_boot, cv, repeatedcv, LOOCV, LGOCV, "
            "timeslice, oob, none."
        ),
    ] = None
    number: Annotated[int | None, _tuning("Folds (10) or draws (25).", "N")] = None
    repeats: Annotated[int | None, _tuning("Repeats of repeatedcv.", "N")] = None
    initial_window: Annotated[int | None, _tuning("Periods in the first time slice.", "N")] = None
    horizon: Annotated[int | None, _tuning("Periods held out after each slice.", "N")] = None
    fixed_window: Annotated[
        bool | None, _tuning("Whether the window slides.", None, "--fixed-window/--growing-window")
    ] = None
    skip: Annotated[int | None, _tuning("Slices to pass over after each one.", "N")] = None
    gap: Annotated[int | None, _tuning("Periods between training and test rows.", "N")] = None
    preprocess: Annotated[str | None, _tuning("Steps, such as center,scale.", "STEPS")] = None
    sampling: Annotated[str | None, _tuning("down, up or smote, for rare classes.")] = None
    tune_length: Annotated[int | None, _tuning("Size of the default grid (3).", "N")] = None
    search: Annotated[str, _tuning("grid, random, race or bayes.")] = "grid"
    selection: Annotated[str, _tuning("best, oneSE or tolerance.")] = "best"


@dataclass
class Running:
    jobs: Annotated[int | None, _running("Threads; all cores by default.", "N")] = None
    checkpoint: Annotated[Path | None, _running("A folder to resume from.", "FOLDER")] = None
    time_limit: Annotated[float | None, _running("Stop tuning after this.", "SECONDS")] = None
    scheduler: Annotated[str | None, _running("A Dask scheduler to run on.", "ADDRESS")] = None


ShowRows = Annotated[
    bool, _output("Let the report show single rows' values and rare labels.", None, "--show-rows")
]


@dataclass
class Output:
    calibrate: Annotated[
        str | None, _output("Recalibrate: logistic, intercept or isotonic.", "KIND")
    ] = None
    threshold: Annotated[
        str | None,
        _output("A probability, youden, f1, sensitivity=0.8 or costs=1,5.", "RULE"),
    ] = None
    save: Annotated[Path | None, _output("Write the model to this file.", "MODEL")] = None
    slim: Annotated[
        bool | None, _output("--no-slim saves the training rows too.", None, "--slim/--no-slim")
    ] = None
    report: Annotated[Path | None, _output("Write an HTML report.", "FILE.html")] = None
    show_rows: ShowRows = False
    json: Annotated[bool, _output("Print JSON.", None, "--json")] = False


@dataclass
class Validating:
    by: Annotated[str | None, _scoring("Score each subgroup too.", "COLUMN")] = None
    groups: Annotated[str | None, _scoring("Rows that are not independent.", "COLUMN")] = None
    original_scale: OriginalScale = False
    original_mean: OriginalMean = False
    calibration: Annotated[
        bool, _scoring("Add the calibration of two classes.", None, "--calibration")
    ] = False
    report: Annotated[Path | None, _output("Write a validation report.", "FILE.html")] = None
    show_rows: ShowRows = False


@dataclass
class File:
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


def scale_asked(original_scale: bool, original_mean: bool) -> bool | Literal["mean"]:
    """The two options as the keyword `original_scale`."""
    return "mean" if original_mean else original_scale


def grouped(command: Callable[..., None]) -> Callable[..., None]:
    """Show typer the fields of each group that `command` takes, and hand it the groups."""
    own = inspect.signature(command).parameters
    groups = {name: each.annotation for name, each in own.items() if is_dataclass(each.annotation)}
    fields = {name: inspect.signature(group).parameters for name, group in groups.items()}  # type: ignore[arg-type]
    flat = [each for name, each in own.items() if name not in groups]
    flat += [each for members in fields.values() for each in members.values()]

    @functools.wraps(command)
    def flattened(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(**{field: values.pop(field) for field in fields[name]})  # type: ignore[operator]
        command(**values)

    keywords = [each.replace(kind=inspect.Parameter.KEYWORD_ONLY) for each in flat]
    flattened.__signature__ = inspect.Signature(keywords)  # type: ignore[attr-defined]
    flattened.__annotations__ = {each.name: each.annotation for each in flat}
    return flattened

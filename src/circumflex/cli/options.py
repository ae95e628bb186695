"""The options that commands share, in groups. Each group is a dataclass."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, get_type_hints

import typer

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Destination = Annotated[
    Path | None, typer.Option(help="A .csv, .tsv, .parquet or .xlsx file to write.")
]
CutOff = Annotated[str | None, typer.Option(help="Another cut-off, as for train.", metavar="RULE")]
IntervalLevel = Annotated[
    float | None,
    typer.Option(help="Add bounds on a number or a risk, at a level such as 0.9.", metavar="LEVEL"),
]
RiskTime = Annotated[float | None, typer.Option(help="For Surv(): when to give the risk.")]
SurvivalTimes = Annotated[
    str | None, typer.Option(help="For Surv(): when to give survival, as 365,730.")
]
Keep = Annotated[
    list[str] | None,
    typer.Option("--keep", "--id", help="Columns to carry along.", metavar="COLUMN"),
]


def panel(title: str) -> Callable[..., Any]:
    """A maker of options that the help lists under this `title`."""

    def option(text: str, metavar: str | None = None, *names: str) -> Any:
        return typer.Option(*names, help=text, metavar=metavar, rich_help_panel=title)

    return option


_question = panel("What to predict")
_tuning = panel("Resampling and tuning")
_running = panel("Running")
in_scoring = panel("Scoring")
in_output = panel("Output")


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
    forecast: Annotated[int | None, _question("With --time: forecast so many periods.", "N")] = None
    series: Annotated[
        list[str] | None, _question("Tells a forecast's series apart. May be repeated.", "COLUMN")
    ] = None
    season: Annotated[
        int | None, _question("Periods in a season; by default from the dates.", "N")
    ] = None
    monotone: Annotated[
        list[str] | None,
        _question(
            "The prediction never falls (1) or rises (-1) with it. May be repeated.", "COLUMN=1"
        ),
    ] = None


@dataclass
class Scoring:
    metric: Annotated[str | None, in_scoring("Such as ROC or MAE; or a list with commas.")] = None
    eval_times: Annotated[
        str | None, in_scoring("For Surv(): when to score, as 365,730.", "TIMES")
    ] = None
    baseline: Annotated[str | None, in_scoring("Existing predictions to beat.", "COLUMN")] = None
    holdout: Annotated[float | None, in_scoring("A share of rows to test on, such as 0.25.")] = None
    refit: Annotated[
        bool, in_scoring("After --holdout, refit on all rows for --save.", None, "--refit")
    ] = False
    seed: Annotated[int, in_scoring("Fixes every split and fit.", "N")] = 0


@dataclass
class Tuning:
    resampling: Annotated[
        str | None,
        _tuning(
            "boot (the default), boot632, optimism_boot, cv, repeatedcv, LOOCV, LGOCV, "
            "timeslice, oob, none."
        ),
    ] = None
    number: Annotated[int | None, _tuning("Folds (10), draws (25) or latest time slices.", "N")] = (
        None
    )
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
    n_jobs: Annotated[int | None, _running("Threads; all cores by default.", "N", "--jobs")] = None
    checkpoint: Annotated[Path | None, _running("A folder to resume from.", "FOLDER")] = None
    time_limit: Annotated[float | None, _running("Stop tuning after this.", "SECONDS")] = None
    scheduler: Annotated[str | None, _running("A Dask scheduler to run on.", "ADDRESS")] = None


ShowRows = Annotated[
    bool, in_output("Let the report show single rows' values and rare labels.", None, "--show-rows")
]


@dataclass
class Output:
    calibrate: Annotated[
        str | None, in_output("Recalibrate: logistic, intercept or isotonic.", "KIND")
    ] = None
    threshold: Annotated[
        str | None,
        in_output("A probability, youden, f1, sensitivity=0.8 or costs=1,5.", "RULE"),
    ] = None
    save: Annotated[Path | None, in_output("Write the model to this file.", "MODEL")] = None
    slim: Annotated[
        bool | None, in_output("--no-slim saves the training rows too.", None, "--slim/--no-slim")
    ] = None
    report: Annotated[Path | None, in_output("Write an HTML report.", "FILE.html")] = None
    show_rows: ShowRows = False
    json: Annotated[bool, in_output("Print JSON.", None, "--json")] = False


@dataclass
class OutcomeScale:
    original_scale: Annotated[
        bool, typer.Option("--original-scale", help="Undo a transformed outcome: its median.")
    ] = False
    original_mean: Annotated[
        bool,
        typer.Option("--original-mean", help="Give a transformed outcome's mean on its own scale."),
    ] = False

    @property
    def asked(self) -> bool | Literal["mean"]:
        """The two options as the keyword `original_scale`."""
        return "mean" if self.original_mean else self.original_scale


def grouped(command: Callable[..., None]) -> Callable[..., None]:
    """Show typer the fields of each group that `command` takes, and hand it the groups."""
    own = _parameters(command)
    groups: dict[str, Any] = {p.name: p.annotation for p in own if is_dataclass(p.annotation)}
    flat = [each for each in own if each.name not in groups]
    flat += [each for group in groups.values() for each in _parameters(group)]

    @functools.wraps(command)
    def flattened(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(**{field.name: values.pop(field.name) for field in fields(group)})
        command(**values)

    flattened.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    flattened.__annotations__ = {each.name: each.annotation for each in flat}
    return flattened


def _parameters(function: Any) -> list[inspect.Parameter]:
    types = get_type_hints(function, include_extras=True)
    return [
        each.replace(kind=each.KEYWORD_ONLY, annotation=types[name])
        for name, each in inspect.signature(function).parameters.items()
    ]

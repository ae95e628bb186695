"""The commands and their options."""

import gc
import os
import sys
import warnings
from typing import Annotated, Any

import typer

import circumflex
from circumflex.cli.options import (
    AsJson,
    Data,
    Destination,
    File,
    Keep,
    Model,
    OriginalMean,
    OriginalScale,
    Output,
    Question,
    Running,
    Scoring,
    Trust,
    Tuning,
    Validating,
    grouped,
    scale_asked,
)
from circumflex.cli.wording import for_the_shell
from circumflex.core.errors import CircumflexError, naming_options

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


def _version(asked: bool) -> None:
    if asked:
        print(f"circumflex {circumflex.__version__}")
        raise typer.Exit


@app.callback()
def root(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, help="Print the version.")
    ] = False,
) -> None:
    """Split, preprocess, tune, score and compare models, from a table to predictions."""


@app.command()
@grouped
def train(
    data: Data,
    question: Question,
    scoring: Scoring,
    tuning: Tuning,
    running: Running,
    output: Output,
    file: File,
    method: Annotated[str, typer.Option(help="One of 'circumflex methods'.")] = "rf",
    grid: Annotated[
        list[str] | None, typer.Option(help="Values to try. May be repeated.", metavar="k=1,3,5")
    ] = None,
    param: Annotated[
        list[str] | None, typer.Option(help="A fixed value. May be repeated.", metavar="n_trees=99")
    ] = None,
) -> None:
    """Tune one method, and say how well it predicts."""
    from circumflex.cli.training import TrainingCommand, read_settings

    job = TrainingCommand(data, question, scoring, tuning, running, output, file)
    job.run(circumflex.train, method=method, **read_settings(grid, param))


@app.command()
@grouped
def compare(
    data: Data,
    question: Question,
    scoring: Scoring,
    tuning: Tuning,
    running: Running,
    output: Output,
    file: File,
    methods: Annotated[
        str | None, typer.Option(help="By default several that suit the outcome.", metavar="A,B,C")
    ] = None,
) -> None:
    """Tune several methods on the same resamples, and rank them. --save keeps the best."""
    from circumflex.cli.training import TrainingCommand

    job = TrainingCommand(data, question, scoring, tuning, running, output, file)
    job.run(circumflex.compare, **({} if methods is None else {"methods": methods}))


@app.command()
@grouped
def auto(
    data: Data,
    question: Question,
    scoring: Scoring,
    running: Running,
    output: Output,
    file: File,
    candidates: Annotated[
        int | None, typer.Option(help="Try this many models, in place of a time.", metavar="N")
    ] = None,
) -> None:
    """The best model for the time, which is 60 seconds unless --time-limit says otherwise."""
    from circumflex.cli.training import TrainingCommand

    job = TrainingCommand(data, question, scoring, None, running, output, file)
    job.run(circumflex.auto, n_candidates=candidates)


@app.command()
@grouped
def predict(
    model: Model,
    data: Data,
    file: File,
    output: Destination = None,
    keep: Keep = None,
    interval: Annotated[
        float | None, typer.Option(help="Add bounds at this level, such as 0.9.", metavar="LEVEL")
    ] = None,
    threshold: Annotated[
        str | None, typer.Option(help="Another cut-off, as for train.", metavar="RULE")
    ] = None,
    original_scale: OriginalScale = False,
    original_mean: OriginalMean = False,
    times: Annotated[
        str | None, typer.Option(help="For Surv(): when to give survival, as 365,730.")
    ] = None,
    trust: Trust = None,
) -> None:
    """Predict each row of a table with a saved model."""
    from circumflex.cli.applying import open_model
    from circumflex.cli.predicting import Predicting, check_destination

    check_destination(output, model, data)
    fit = open_model(model, trust, threshold)
    scale = scale_asked(original_scale, original_mean)
    Predicting(fit, keep or [], interval, scale, times).run(data, file, output)


@app.command()
@grouped
def evaluate(
    model: Model,
    data: Data,
    validating: Validating,
    file: File,
    threshold: Annotated[
        str | None, typer.Option(help="Another cut-off, as for train.", metavar="RULE")
    ] = None,
    as_json: AsJson = False,
    trust: Trust = None,
) -> None:
    """Score a saved model on a table that has the outcome."""
    from circumflex.cli.applying import Applying, open_model
    from circumflex.core.files import check_output

    if validating.report is not None:
        check_output(validating.report, [model, data])
    Applying(open_model(model, trust, threshold), data, file).evaluate(validating, as_json)


@app.command()
@grouped
def explain(
    model: Model,
    data: Data,
    file: File,
    output: Destination = None,
    keep: Keep = None,
    background: Annotated[
        str | None, typer.Option(help="The rows to set them against.", metavar="DATA")
    ] = None,
    label: Annotated[
        str | None, typer.Option(help="Of many classes, the one to explain.", metavar="CLASS")
    ] = None,
    original_scale: OriginalScale = False,
    original_mean: OriginalMean = False,
    seed: Annotated[int, typer.Option(help="Fixes the draws.", metavar="N")] = 0,
    trust: Trust = None,
) -> None:
    """Say what each column adds to each row's prediction."""
    from circumflex.cli.applying import Applying, open_model
    from circumflex.cli.predicting import check_destination

    check_destination(output, model, data, background or data)
    Applying(open_model(model, trust), data, file).explain(
        keep or [],
        background,
        output,
        label=label,
        original_scale=scale_asked(original_scale, original_mean),
        seed=seed,
    )


@app.command()
@grouped
def effect(
    model: Model,
    data: Data,
    file: File,
    column: Annotated[list[str], typer.Option(help="The column to vary. May be given twice.")],
    kind: Annotated[str, typer.Option(help="partial or ale.")] = "partial",
    output: Destination = None,
    original_scale: OriginalScale = False,
    original_mean: OriginalMean = False,
    trust: Trust = None,
) -> None:
    """Show how the mean prediction of a table's rows moves with a column."""
    from circumflex.cli.applying import Applying, open_model
    from circumflex.cli.predicting import check_destination

    check_destination(output, model, data)
    job = Applying(open_model(model, trust), data, file)
    job.effect(column, output, kind=kind, original_scale=scale_asked(original_scale, original_mean))


@app.command()
def coefficients(
    model: Model,
    exponentiate: Annotated[
        bool, typer.Option("--exponentiate", help="Give odds, rate or hazard ratios.")
    ] = False,
    level: Annotated[float, typer.Option(help="The intervals' confidence.")] = 0.95,
    counts: Annotated[
        bool, typer.Option("--counts", help="Give R's errors, for weights that count rows.")
    ] = False,
    output: Destination = None,
    trust: Trust = None,
) -> None:
    """Show a saved model's equation, with intervals and tests."""
    from circumflex.cli.applying import open_model, show_coefficients
    from circumflex.cli.predicting import check_destination

    check_destination(output, model)
    show_coefficients(open_model(model, trust), level, exponentiate, counts, output)


@app.command()
@grouped
def drift(
    model: Model, data: Data, file: File, as_json: AsJson = False, trust: Trust = None
) -> None:
    """Name the columns of a table that are no longer as they were in training."""
    from circumflex.cli.applying import Applying, open_model

    Applying(open_model(model, trust), data, file).drift(as_json)


@app.command()
@grouped
def refit(
    model: Model,
    data: Data,
    running: Running,
    output: Output,
    file: File,
    tune: Annotated[bool, typer.Option("--tune", help="Run the same search again too.")] = False,
    trust: Trust = None,
) -> None:
    """Train a saved model's whole recipe on another table."""
    from circumflex.cli.applying import Applying, open_model
    from circumflex.cli.delivering import check_outputs

    check_outputs(output, [model, data])
    Applying(open_model(model, trust), data, file).refit(tune, running, output)


@app.command()
@grouped
def inspect(data: Data, file: File, as_json: AsJson = False) -> None:
    """Show each column's type, missing cells and troubles."""
    from circumflex.cli.listing import show_columns

    show_columns(data, file, as_json)


@app.command()
def methods() -> None:
    """List the methods, with their tasks and parameters."""
    from circumflex.cli.listing import show_methods

    show_methods()


@app.command()
def datasets() -> None:
    """List the bundled data sets."""
    from circumflex.cli.listing import show_datasets

    show_datasets()


def _show_warning(message: Any, *where: Any, **more: Any) -> None:
    print(f"Warning: {for_the_shell(str(message))}", file=sys.stderr)


def main() -> None:
    """Run the process's command."""
    # Importing makes millions of objects that live to the end. Searching them for garbage, on
    # the way in and on the way out, is a quarter of a short run's time.
    gc.set_threshold(1_000_000)
    try:
        run(sys.argv[1:])
    finally:
        gc.freeze()


def run(arguments: list[str]) -> None:
    """Run a command. A refusal is one message, with exit status 2."""
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        with naming_options(), warnings.catch_warnings():
            warnings.showwarning = _show_warning
            try:
                app(arguments, prog_name="circumflex")
            finally:
                sys.stdout.flush()
    except CircumflexError as error:
        _refuse(for_the_shell(str(error)))
    except MemoryError:
        _refuse("There is not enough memory for this job. Use fewer rows, columns or --jobs.")
    except OSError as error:
        # Or Python would try the same output again on its way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            sys.exit(1)
        _refuse(f"{error.strerror or error}{f': {error.filename}' if error.filename else ''}.")


def _refuse(message: str) -> None:
    print(f"Error: {message}", file=sys.stderr)
    sys.exit(2)

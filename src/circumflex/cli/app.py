"""The command line: its list of commands, and how warnings and refusals are shown."""

import gc
import os
import sys
import warnings
from typing import Annotated, Any

import typer

import circumflex
from circumflex.cli import applying, exporting, forecasting, listing, publishing, serving, training
from circumflex.cli.options import grouped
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


for command in (
    serving.app,
    *(training.train, training.compare, training.auto),
    *(applying.predict, forecasting.forecast, applying.evaluate, applying.explain, applying.effect),
    *(applying.importance, applying.coefficients, applying.drift, training.refit),
    *(publishing.assumptions, publishing.contrast),
    *(publishing.equation, publishing.score_card, publishing.nomogram),
    *(exporting.export, serving.serve),
    *(listing.inspect, listing.methods, listing.datasets),
):
    app.command()(grouped(command))


def _show_warning(message: Any, *where: Any, **more: Any) -> None:
    print(f"Warning: {message}", file=sys.stderr)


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
        _refuse(str(error))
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

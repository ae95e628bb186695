"""What the commands that make a model share: its adjustments, and printing and writing it."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from circumflex.cli.data import print_json
from circumflex.cli.options import Output, Running
from circumflex.cli.wording import for_the_shell
from circumflex.core.errors import CircumflexError, count, match_name
from circumflex.core.files import PathLike, check_output
from circumflex.metrics.evaluation import Evaluation
from circumflex.pipeline.adjustment import Adjustment
from circumflex.pipeline.recalibration import KINDS, Recalibration
from circumflex.pipeline.threshold import Threshold
from circumflex.results.trained import TrainedModel

Delivery = Callable[[], None]


def check_outputs(output: Output, inputs: Sequence[PathLike]) -> None:
    if output.slim is not None and output.save is None:
        raise CircumflexError("--slim and --no-slim say how to save. Add --save with a file.")
    adjustments_of(output)
    paths = [path for path in (output.save, output.report) if path is not None]
    for path in paths:
        check_output(path, inputs)
    if len({path.resolve() for path in paths}) < len(paths):
        raise CircumflexError("--save and --report name the same file. Give each its own.")


def adjustments_of(output: Output) -> list[Adjustment]:
    found: list[Adjustment] = []
    if output.calibrate is not None:
        found.append(Recalibration(match_name("kind of calibration", output.calibrate, KINDS)))
    return found if output.threshold is None else [*found, Threshold.read(output.threshold)]


def running_keywords(running: Running) -> dict[str, Any]:
    return {"n_jobs" if name == "jobs" else name: value for name, value in vars(running).items()}


def deliver(
    result: Any,
    output: Output,
    holdout: Callable[[], Evaluation] | None = None,
    to_save: Callable[[], TrainedModel] | None = None,
) -> None:
    """Print a model or a comparison, and write it.

    `to_save` makes another model for the file. That is printed too, and the report is of it.
    """
    refitted = to_save and functools.cache(to_save)

    def show() -> None:
        evaluation = holdout and holdout()
        if output.json:
            more = {"holdout": evaluation.to_dict()} if evaluation else {}
            if refitted:
                more["refitted"] = refitted().to_dict()
            print_json(result.to_dict() | more)
            return
        print(for_the_shell(str(result)))
        if evaluation:
            rows = count(evaluation.n_rows, "row")
            print(f"\nHold-out test: the model never saw these {rows}.\n\n{evaluation}")
        if refitted:
            print("\nThe model to be saved, refitted on all rows:\n")
            print(for_the_shell(str(refitted())))

    def save(path: Path) -> None:
        fit = refitted() if refitted else getattr(result, "best", result)
        fit.save(path, slim=output.slim is not False)

    def report(path: Path) -> None:
        (refitted() if refitted else result).report(path, show_rows=output.show_rows)

    saved = "model, refitted on all rows," if to_save else "model"
    attempt_each(
        [show, *writing(save, saved, output.save), *writing(report, "report", output.report)]
    )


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

"""`circumflex train` and `circumflex compare`."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from circumflex.cli.data import open_data, print_json
from circumflex.cli.options import File, Output, Question, Running, Scoring, Tuning
from circumflex.cli.wording import for_the_shell
from circumflex.core.errors import CircumflexError, count, unknown
from circumflex.core.files import check_output
from circumflex.core.method import CLASSIFICATION, REGRESSION
from circumflex.core.outcome import OutcomeRequest
from circumflex.formula.formula import read_formula
from circumflex.outcomes.kinds import read_outcome
from circumflex.pipeline.threshold import Threshold
from circumflex.resampling.control import TrainControl
from circumflex.resampling.splitting import train_test_split
from circumflex.tables.reading import Table

_NOT_KEYWORDS = ("target", "formula", "independent")
_WORDS = {"true": True, "false": False, "none": None}


@dataclass(frozen=True)
class TrainingCommand:
    """A command that trains, with its options."""

    data: str
    question: Question
    scoring: Scoring
    tuning: Tuning | None
    running: Running
    output: Output
    file: File

    def run(self, workflow: Callable[..., Any], **own: Any) -> None:
        """Call a workflow such as `train`, and print and write what was asked for."""
        output, question = self.output, self.question
        self._check_options()
        keywords = self._keywords()
        frame, outcome = self._read(open_data(self.data, self.file))
        if output.threshold is not None:
            self._check_threshold(frame[outcome] if isinstance(outcome, str) else outcome)
        testing = None
        if (share := self.scoring.holdout) is not None:
            kept = keywords["groups"], question.time
            frame, testing = train_test_split(frame, outcome, 1 - share, self.scoring.seed, *kept)
        given = (frame, question.target) if question.formula is None else (question.formula, frame)
        result = workflow(*given, **keywords, **own)
        fit = getattr(result, "best", result)
        if output.threshold is not None:
            cut = fit.with_threshold(output.threshold)
            result, fit = cut if result is fit else result.with_best(cut), cut
        deliveries = [
            lambda: self._print(result, None if testing is None else fit.evaluate(testing))
        ]
        if output.save is not None:
            save = functools.partial(fit.save, slim=output.slim is not False)
            deliveries.append(functools.partial(_write, save, "model", output.save))
        if output.report is not None:
            deliveries.append(functools.partial(_write, result.report, "report", output.report))
        _attempt_each(deliveries)

    def _check_threshold(self, values: pd.Series) -> None:
        """Refuse now what would be refused only after training."""
        threshold, question = Threshold.read(self.output.threshold), self.question
        able, name = CLASSIFICATION + REGRESSION, str(values.name)
        task = question.task or ("classification" if 2 <= values.nunique() <= 10 else None)
        if values.notna().any():
            threshold.check(read_outcome(OutcomeRequest(values.dropna(), name, able, task))[0])
        if threshold.learns and self.tuning and (self.tuning.resampling or "").lower() == "none":
            raise CircumflexError("That --threshold needs held-out rows. Use --resampling cv.")

    def _check_options(self) -> None:
        output, share = self.output, self.scoring.holdout
        if (self.question.target is None) == (self.question.formula is None):
            raise CircumflexError("Say what to predict, with either --target or --formula.")
        if self.question.independent and self.question.groups is not None:
            raise CircumflexError("--groups and --no-groups contradict each other. Give one.")
        if share is not None and not 0 < share < 1:
            raise CircumflexError(
                f"--holdout is a share between 0 and 1, such as 0.25, not {share}."
            )
        if output.slim is not None and output.save is None:
            raise CircumflexError("--slim and --no-slim say how to save. Add --save with a file.")
        if output.threshold is not None:
            Threshold.read(output.threshold)
        paths = [path for path in (output.save, output.report) if path is not None]
        for path in paths:
            check_output(path, [self.data])
        if len({path.resolve() for path in paths}) < len(paths):
            raise CircumflexError("--save and --report name the same file. Give each its own.")

    def _keywords(self) -> dict[str, Any]:
        question, running = self.question, self.running
        metrics = _listed(self.scoring.metric) or [None]
        keywords = {
            "metric": metrics if len(metrics) > 1 else metrics[0],
            "seed": self.scoring.seed,
            "eval_times": _listed(self.scoring.eval_times),
            "n_jobs": running.jobs,
            **{name: getattr(running, name) for name in ("checkpoint", "time_limit", "scheduler")},
            **{k: v for k, v in vars(question).items() if k not in _NOT_KEYWORDS},
            "levels": _listed(question.levels),
            "quantiles": _listed(question.quantiles, _value),
            "baseline": self.scoring.baseline,
            "groups": False if question.independent else question.groups,
        }
        if self.tuning is None:
            return keywords
        settings = dict(vars(self.tuning))
        keywords |= {name: settings.pop(name) for name in ("preprocess", "tune_length")}
        scheme = filter(None, [settings.pop("resampling")])
        return keywords | {"control": TrainControl(*scheme, **settings)}

    def _read(self, table: Table) -> tuple[pd.DataFrame, Any]:
        """The table, and the outcome to split it by. Only the columns in use must be readable."""
        question, names = self.question, list(table.frame.columns)
        if question.formula is None:
            if question.target not in names:
                raise unknown("column", question.target, names, "for --target")
            return table.require(names), question.target
        formula = read_formula(question.formula, names)
        if formula.outcome is None:
            raise CircumflexError("The formula has no outcome. Name one before the ~.")
        roles = filter(
            None, (question.weights, question.groups, question.time, self.scoring.baseline)
        )
        frame = table.require([*formula.sources, *formula.outcome.sources, *roles])
        values = formula.outcome.evaluate(frame)
        return frame, values if values.ndim == 1 else values.iloc[:, -1]

    def _print(self, result: Any, evaluation: Any) -> None:
        if self.output.json:
            print_json(result.to_dict() | ({"holdout": evaluation.to_dict()} if evaluation else {}))
            return
        print(for_the_shell(str(result)))
        if evaluation:
            rows = count(evaluation.n_rows, "row")
            print(f"\nHold-out test: the model never saw these {rows}.\n\n{evaluation}")


def _listed(text: str | None, read: Callable[[str], Any] = str) -> list[Any] | None:
    return [read(each.strip()) for each in text.split(",")] if text else None


def _write(write: Callable[[Path], None], kind: str, path: Path) -> None:
    write(path)
    print(f"Wrote the {kind} to {path}", file=sys.stderr)


def _attempt_each(deliveries: list[Callable[[], None]]) -> None:
    """A closed pipe or a full disk must not cost the user the rest. The first error comes last."""
    errors: list[Exception] = []
    for deliver in deliveries:
        try:
            deliver()
        except (CircumflexError, OSError) as error:
            errors.append(error)
    if errors:
        raise min(errors, key=lambda error: isinstance(error, BrokenPipeError))


def read_settings(grid: list[str] | None, params: list[str] | None) -> dict[str, Any]:
    """The keywords that `--grid k=1,3,5` and `--param n_trees=99` stand for."""
    values = {k: [_value(each) for each in v.split(",")] for k, v in _pairs(grid, "--grid k=1,3,5")}
    fixed = {name: _value(text) for name, text in _pairs(params, "--param n_trees=1000")}
    return {"tune_grid": values or None, "params": fixed}


def _pairs(settings: list[str] | None, example: str) -> list[tuple[str, str]]:
    pairs: dict[str, str] = {}
    for setting in settings or ():
        name, _, text = (part.strip() for part in setting.partition("="))
        if not name or not text or name in pairs:
            raise CircumflexError(f"Give each parameter once, as in {example}, not '{setting}'.")
        pairs[name] = text
    return list(pairs.items())


def _value(text: str) -> Any:
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            continue
    return _WORDS.get(text.strip().lower(), text.strip())

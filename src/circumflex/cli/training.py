"""`circumflex train` and `circumflex compare`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pandas as pd

from circumflex.cli import delivering
from circumflex.cli.data import open_data
from circumflex.cli.options import File, Output, Question, Running, Scoring, Tuning
from circumflex.core.errors import CircumflexError, unknown
from circumflex.core.method import CLASSIFICATION, REGRESSION
from circumflex.core.outcome import OutcomeRequest
from circumflex.formula.formula import read_formula
from circumflex.outcomes.kinds import read_outcome
from circumflex.pipeline.threshold import Threshold
from circumflex.resampling.control import TrainControl
from circumflex.resampling.splitting import train_test_split
from circumflex.tables.reading import FileTable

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
        if adjustments := delivering.adjustments_of(output):
            self._check_adjustments(frame[outcome] if isinstance(outcome, str) else outcome)
        whole = frame
        testing = None
        if (share := self.scoring.holdout) is not None:
            kept = keywords["groups"], question.time
            frame, testing = train_test_split(frame, outcome, 1 - share, self.scoring.seed, *kept)
        given = (frame, question.target) if question.formula is None else (question.formula, frame)
        result = workflow(*given, **keywords, **own)
        fit = getattr(result, "best", result)
        for adjustment in adjustments:
            changed = fit.adjusted(adjustment)
            result, fit = changed if result is fit else result.with_best(changed), changed
        holdout = None if testing is None else lambda: fit.evaluate(testing)
        on_all_rows = functools.partial(fit.refit, whole, n_jobs=self.running.jobs)
        delivering.deliver(result, output, holdout, on_all_rows if self.scoring.refit else None)

    def _check_adjustments(self, values: pd.Series) -> None:
        """Refuse now what would be refused only after training."""
        able, name = CLASSIFICATION + REGRESSION, str(values.name)
        task = self.question.task or ("classification" if 2 <= values.nunique() <= 10 else None)
        unresampled = self.tuning and (self.tuning.resampling or "").lower() == "none"
        for adjustment in delivering.adjustments_of(self.output):
            if values.notna().any():
                adjustment.check(
                    read_outcome(
                        OutcomeRequest(values.dropna(), name, able, task, self.question.positive)
                    )[0]
                )
            if adjustment.learns and unresampled:
                option = "--threshold" if isinstance(adjustment, Threshold) else "--calibrate"
                raise CircumflexError(f"That {option} needs held-out rows. Use --resampling cv.")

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
        if self.scoring.refit and (share is None or output.save is None):
            raise CircumflexError(
                "--refit saves a model that has seen the hold-out too. Add --holdout and --save."
            )
        delivering.check_outputs(output, [self.data])

    def _keywords(self) -> dict[str, Any]:
        question, running = self.question, self.running
        metrics = _listed(self.scoring.metric) or [None]
        keywords = {
            "metric": metrics if len(metrics) > 1 else metrics[0],
            "seed": self.scoring.seed,
            "eval_times": _listed(self.scoring.eval_times),
            **delivering.running_keywords(running),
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

    def _read(self, table: FileTable) -> tuple[pd.DataFrame, Any]:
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


def _listed(text: str | None, read: Callable[[str], Any] = str) -> list[Any] | None:
    return [read(each.strip()) for each in text.split(",")] if text else None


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

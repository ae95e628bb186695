"""The commands that make a model: train, compare, auto and refit."""

from __future__ import annotations

import csv
import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import circumflex
from circumflex.cli import files
from circumflex.cli.files import DataFile, SavedModel
from circumflex.cli.options import Output, Question, Running, Scoring, Tuning
from circumflex.core.errors import CircumflexError, match_name, unknown
from circumflex.core.files import PathLike, check_output

if TYPE_CHECKING:
    import pandas as pd

    from circumflex import TrainedModel
    from circumflex.metrics.evaluation import Evaluation
    from circumflex.pipeline.adjustment import Adjustment
    from circumflex.results.comparison import Comparison

_WORDS = {"true": True, "false": False, "none": None}


def train(
    question: Question,
    scoring: Scoring,
    tuning: Tuning,
    running: Running,
    output: Output,
    file: DataFile,
    method: Annotated[str, typer.Option(help="One of 'circumflex methods'.")] = "rf",
    grid: Annotated[
        list[str] | None, typer.Option(help="Values to try. May be repeated.", metavar="k=1,3,5")
    ] = None,
    param: Annotated[
        list[str] | None, typer.Option(help="A fixed value. May be repeated.", metavar="n_trees=99")
    ] = None,
) -> None:
    """Tune one method, and say how well it predicts."""
    tune_grid = {name: _listed(text, _value) for name, text in _pairs(grid, "--grid k=1,3,5")}
    params = {name: _value(text) for name, text in _pairs(param, "--param n_trees=1000")}
    command = _Training(question, scoring, running, output, file, tuning)
    command.run(circumflex.train, method=method, tune_grid=tune_grid or None, params=params)


def compare(
    question: Question,
    scoring: Scoring,
    tuning: Tuning,
    running: Running,
    output: Output,
    file: DataFile,
    methods: Annotated[
        str | None, typer.Option(help="By default several that suit the outcome.", metavar="A,B,C")
    ] = None,
) -> None:
    """Tune several methods on the same resamples, and rank them. --save keeps the best."""
    command = _Training(question, scoring, running, output, file, tuning)
    command.run(circumflex.compare, **({} if methods is None else {"methods": methods}))


def auto(
    question: Question,
    scoring: Scoring,
    running: Running,
    output: Output,
    file: DataFile,
    candidates: Annotated[
        int | None, typer.Option(help="Try this many models, in place of a time.", metavar="N")
    ] = None,
    methods: Annotated[
        str | None, typer.Option(help="Only these, in place of the portfolio.", metavar="A,B,C")
    ] = None,
) -> None:
    """The best model for the time, which is 60 seconds unless --time-limit says otherwise."""
    command = _Training(question, scoring, running, output, file)
    command.run(circumflex.auto, n_candidates=candidates, methods=methods)


def refit(
    saved: SavedModel,
    running: Running,
    output: Output,
    file: DataFile,
    tune: Annotated[bool, typer.Option("--tune", help="Run the same search again too.")] = False,
) -> None:
    """Train a saved model's whole recipe on another table."""
    _check_outputs(output, [saved.model, file.data])
    adjustments, fit = _adjustments(output), saved.fit
    schema = saved.shipped.schema
    for adjustment in adjustments:
        adjustment.check(schema.outcome)
    frame = file.read_for(saved, *saved.training_columns())
    _deliver(_adjusted(fit.refit(frame, tune, **vars(running)), adjustments), output)


@dataclass(frozen=True)
class _Training:
    """The options of a command that trains from the start."""

    question: Question
    scoring: Scoring
    running: Running
    output: Output
    file: DataFile
    tuning: Tuning | None = None

    def run(self, workflow: Callable[..., Any], **own: Any) -> None:
        """Call a workflow such as `train`, and print and write what was asked for."""
        question, scoring = self.question, self.scoring
        self._check_options()
        adjustments, keywords = _adjustments(self.output), self._keywords()
        whole, outcome = self._read()
        keywords["series"] = _series_columns(question.series, whole) or None
        self._check_adjustments(
            adjustments, whole[outcome] if isinstance(outcome, str) else outcome
        )
        frame, testing = whole, None
        if scoring.holdout is not None:
            outcome = outcome.iloc[:, -1] if getattr(outcome, "ndim", 1) > 1 else outcome
            frame, testing = circumflex.train_test_split(
                whole, outcome, 1 - scoring.holdout, scoring.seed, keywords["groups"], question.time
            )
        given = (frame, question.target) if question.formula is None else (question.formula, frame)
        result = _adjusted(workflow(*given, **keywords, **own), adjustments)
        fit = _best(result)
        holdout = None if testing is None else lambda: fit.evaluate(testing)
        on_all_rows = functools.partial(fit.refit, whole, n_jobs=self.running.n_jobs)
        _deliver(result, self.output, holdout, on_all_rows if scoring.refit else None)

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
        _check_outputs(output, [self.file.data])

    def _check_adjustments(self, adjustments: list[Adjustment], values: Any) -> None:
        """Refuse now what would be refused only after training."""
        from circumflex.core.method import CLASSIFICATION, REGRESSION
        from circumflex.core.outcome import Outcome, OutcomeRequest
        from circumflex.outcomes.kinds import read_outcome
        from circumflex.outcomes.survival import Survival
        from circumflex.pipeline.threshold import Threshold

        def outcome() -> Outcome:
            if values.ndim > 1:
                return Survival(values.columns.name)
            kinds, name = CLASSIFICATION + REGRESSION, str(values.name)
            task = self.question.task or ("classification" if 2 <= known.nunique() <= 10 else None)
            return read_outcome(OutcomeRequest(known, name, kinds, task, self.question.positive))[0]

        known = values.dropna()
        unresampled = self.tuning and (self.tuning.resampling or "").lower() == "none"
        for adjustment in adjustments:
            if len(known):
                adjustment.check(outcome())
            if adjustment.learns and unresampled:
                option = "--threshold" if isinstance(adjustment, Threshold) else "--calibrate"
                raise CircumflexError(f"That {option} needs held-out rows. Use --resampling cv.")

    def _keywords(self) -> dict[str, Any]:
        question, scoring = self.question, self.scoring
        metrics = _listed(scoring.metric) or [None]
        keywords = vars(self.running) | {
            "task": question.task,
            "levels": _listed(question.levels),
            "quantiles": _listed(question.quantiles, _value),
            "positive": question.positive,
            "weights": question.weights,
            "groups": False if question.independent else question.groups,
            "time": question.time,
            "horizon": question.forecast,
            "season": question.season,
            "monotone": _directions(question.monotone),
            "metric": metrics if len(metrics) > 1 else metrics[0],
            "eval_times": _listed(scoring.eval_times),
            "baseline": scoring.baseline,
            "seed": scoring.seed,
        }
        if self.tuning is None:
            return keywords
        settings = dict(vars(self.tuning))
        keywords |= {name: settings.pop(name) for name in ("preprocess", "tune_length")}
        if scheme := settings.pop("resampling"):
            settings["method"] = scheme
        return keywords | {"control": circumflex.TrainControl(**settings)}

    def _read(self) -> tuple[pd.DataFrame, Any]:
        """The table, and the outcome to split it by. Only the columns in use must be readable."""
        from circumflex.formula.formula import read_formula

        question, table = self.question, self.file.open()
        names = list(table.frame.columns)
        if question.formula is None:
            if question.target not in names:
                raise unknown("column", question.target, names, "for --target")
            return table.require(names), question.target
        formula = read_formula(question.formula, names)
        if formula.outcome is None:
            raise CircumflexError("The formula has no outcome. Name one before the ~.")
        roles = question.weights, question.groups, question.time, self.scoring.baseline
        series = (name for name in _series_columns(question.series, table.frame) if name in names)
        frame = table.require(
            [*formula.sources, *formula.outcome.sources, *filter(None, roles), *series]
        )
        values = formula.outcome.evaluate(frame)
        return frame, values.rename_axis(
            columns=formula.outcome.label
        ) if values.ndim > 1 else values


def _series_columns(given: list[str] | None, frame: pd.DataFrame) -> list[str]:
    """Several may be joined by commas, unless a column has that very name."""
    parts = ([each] if each in frame else _listed(each) or [] for each in given or ())
    return [name for some in parts for name in some]


def _check_outputs(output: Output, inputs: Sequence[PathLike]) -> None:
    if output.slim is not None and output.save is None:
        raise CircumflexError("--slim and --no-slim say how to save. Add --save with a file.")
    paths = [path for path in (output.save, output.report) if path is not None]
    for path in paths:
        check_output(path, inputs)
    if len({path.resolve() for path in paths}) < len(paths):
        raise CircumflexError("--save and --report name the same file. Give each its own.")


def _adjustments(output: Output) -> list[Adjustment]:
    from circumflex.pipeline.probabilities import CALIBRATIONS, Recalibration
    from circumflex.pipeline.threshold import Threshold

    found: list[Adjustment] = []
    if output.calibrate is not None:
        found.append(
            Recalibration(match_name("kind of calibration", output.calibrate, CALIBRATIONS))
        )
    return found if output.threshold is None else [*found, Threshold.read(output.threshold)]


def _best(result: TrainedModel | Comparison) -> TrainedModel:
    return result if isinstance(result, circumflex.TrainedModel) else result.best


def _adjusted(
    result: TrainedModel | Comparison, adjustments: list[Adjustment]
) -> TrainedModel | Comparison:
    for adjustment in adjustments:
        fit = _best(result).adjusted(adjustment)
        result = fit if isinstance(result, circumflex.TrainedModel) else result.with_best(fit)
    return result


def _deliver(
    result: TrainedModel | Comparison,
    output: Output,
    holdout: Callable[[], Evaluation] | None = None,
    to_save: Callable[[], TrainedModel] | None = None,
) -> None:
    """Print a model or a comparison, and write it.

    `to_save` makes another model for the file. Its scores are printed too, and the report is of it.
    """
    refitted = functools.cache(to_save) if to_save else None
    holdout = functools.cache(holdout) if holdout else None

    def show() -> None:
        evaluation = holdout() if holdout else None
        if output.json:
            more = {"holdout": evaluation.to_dict()} if evaluation else {}
            if refitted:
                more["refitted"] = refitted().to_dict()
            files.print_json(result.to_dict() | more)
            return
        from circumflex.report.printouts import holdout_text
        from circumflex.report.summary import refit_text

        print(printed := str(result))
        if evaluation:
            print(f"\n{holdout_text(evaluation, printed)}")
        if refitted:
            print(f"\n{refit_text(refitted(), printed)}")

    def save(path: Path) -> None:
        fit = refitted() if refitted else _best(result)
        fit.save(path, slim=output.slim is not False)

    def report(path: Path) -> None:
        from circumflex.report.pages import training_report

        tested, saved = holdout() if holdout else None, refitted() if refitted else None
        training_report(result, output.show_rows, tested, saved).save(path)

    saved = "model, refitted on all rows," if to_save else "model"
    files.attempt_each(
        [
            show,
            *files.writing(save, saved, output.save),
            *files.writing(report, "report", output.report),
        ]
    )


def _listed(text: str | None, read: Callable[[str], Any] = str) -> list[Any] | None:
    """An item that has a comma of its own stands in double quotes."""
    items = next(csv.reader([text], skipinitialspace=True)) if text else ()
    return [read(each.strip()) for each in items] or None


def _pairs(settings: list[str] | None, example: str) -> list[tuple[str, str]]:
    pairs: dict[str, str] = {}
    for setting in settings or ():
        name, _, text = (part.strip() for part in setting.partition("="))
        if not name or not text or name in pairs:
            raise CircumflexError(f"Give each parameter once, as in {example}, not '{setting}'.")
        pairs[name] = text
    return list(pairs.items())


def _directions(settings: list[str] | None) -> dict[str, Any] | None:
    """`debt=1`, or several with commas. A column's name may have a comma or an equals sign."""
    directions = {}
    for setting in settings or ():
        for part in re.split(r"(?<==[-+]1),|(?<==[01]),", setting):
            name, _, text = (each.strip() for each in part.rpartition("="))
            if not name or name in directions:
                raise CircumflexError(
                    f"Give each column one direction, as in --monotone debt=1, not '{part}'."
                )
            directions[name] = _value(text)
    return directions or None


def _value(text: str) -> Any:
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            continue
    return _WORDS.get(text.strip().lower(), text.strip())

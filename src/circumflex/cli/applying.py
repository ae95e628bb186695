"""The commands that put a saved model to a whole table, or show what it holds."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from circumflex.cli import delivering
from circumflex.cli.data import open_data, print_json
from circumflex.cli.options import File, Output, Running, Validating, scale_asked
from circumflex.cli.predicting import carried_columns, tell_scale, write_frame
from circumflex.cli.wording import for_the_shell
from circumflex.core.dataset import Column
from circumflex.core.display import plain
from circumflex.learners.linear.equation import Tested
from circumflex.learners.linear.printing import paragraph
from circumflex.preprocess.base import unused_names
from circumflex.results.curves import calibration
from circumflex.results.drift import drift
from circumflex.results.effects import effect
from circumflex.results.loading import load
from circumflex.results.trained import TrainedModel


def open_model(path: Path, trusted: list[str] | None, threshold: str | None = None) -> TrainedModel:
    fit = load(path, trusted=trusted or ())
    return fit if threshold is None else fit.with_threshold(threshold)


@dataclass(frozen=True)
class Applying:
    """A saved model, and the table that it is given."""

    fit: TrainedModel
    data: str
    file: File

    def evaluate(self, asked: Validating, as_json: bool) -> None:
        fit = self.fit
        if asked.calibration:
            fit.require_probabilities("--calibration")
        frame = self._read(*self._scored, *fit.schema.needed, asked.by, asked.groups)
        keywords: dict[str, Any] = {"by": asked.by, "groups": asked.groups}
        keywords["original_scale"] = scale_asked(asked.original_scale, asked.original_mean)
        evaluation = fit.evaluate(frame, **keywords)
        curve = calibration(fit, frame) if asked.calibration else None

        def show() -> None:
            if as_json:
                more = {"calibration": plain(curve.statistics.to_dict("index"))} if curve else {}
                print_json(evaluation.to_dict() | more)
            else:
                print(for_the_shell(str(evaluation)) + (f"\n\n{curve}" if curve else ""))

        report = delivering.writing(
            lambda path: fit.report(path, frame, show_rows=asked.show_rows, **keywords),
            "report",
            asked.report,
        )
        delivering.attempt_each([show, *report])

    def explain(
        self, keep: list[str], background: str | None, output: Path | None, **keywords: Any
    ) -> None:
        fit, frame = self.fit, self._read(*self.fit.schema.needed)
        carried = carried_columns(frame, keep)
        others = background and Applying(fit, background, self.file)._read(*fit.schema.needed)
        result = fit.explain(frame, others, **keywords)
        answers = result.contributions.add_prefix("contribution_")
        answers.insert(0, "base", result.base)
        if result.classes is not None:
            answers.insert(0, "class", result.classes)
        name = "probability" if fit.classes else "predicted"
        if fit.positive is not None:
            name += f"_{fit.positive}"
        elif fit.on_other_scale and not keywords["original_scale"]:
            name += f"_{fit.schema.outcome.name}"
        answers[name] = result.prediction
        answers.columns = unused_names(answers.columns, carried.columns)
        write_frame(pd.concat([carried, answers.reset_index(drop=True)], axis=1), output)
        tell_scale(fit, keywords["original_scale"])

    def effect(self, columns: list[str], output: Path | None, **keywords: Any) -> None:
        found = effect(self.fit, columns, self._read(*self.fit.schema.needed), **keywords)
        if output is None:
            print(for_the_shell(str(found)))
        else:
            write_frame(found.curve, output)
            tell_scale(self.fit, keywords["original_scale"])

    def drift(self, as_json: bool) -> None:
        table = drift(self.fit, self._read(*self.fit.schema.columns))
        if as_json:
            print_json(plain(table.reset_index().to_dict("records")))
        else:
            print(table.rename_axis(None).to_string(float_format="{:.3f}".format))

    def refit(self, tune: bool, running: Running, output: Output) -> None:
        fit, schema = self.fit, self.fit.schema
        adjustments = delivering.adjustments_of(output)
        for adjustment in adjustments:
            adjustment.check(schema.outcome)
        frame = self._read(*self._scored, *schema.columns, *schema.read_as(schema.time))
        again = fit.refit(frame, tune, **delivering.running_keywords(running))
        for adjustment in adjustments:
            again = again.adjusted(adjustment)
        delivering.deliver(again, output)

    @property
    def _scored(self) -> list[Column | str]:
        schema = self.fit.schema
        return [
            *schema.outcome_columns,
            *schema.read_as(schema.weights, schema.groups, schema.baseline),
        ]

    def _read(self, *columns: Column | str | None) -> pd.DataFrame:
        """The model's own columns as it read them, and those given by name as in any file."""
        known = [column for column in reversed(columns) if column is not None]
        table = open_data(self.data, self.file, known, self.fit.schema.reading)
        return table.require(getattr(column, "name", str(column)) for column in known)


def show_coefficients(
    fit: TrainedModel, level: float, exponentiate: bool, counts: bool, output: Path | None
) -> None:
    table = fit.coefficient_table(level, exponentiate, counts=counts)
    if output is None:
        print(table.to_string(float_format="{:.4g}".format, na_rep=""))
        if isinstance(model := fit.final_model, Tested) and model.untested_:
            print(f"\n{paragraph(model.untested_)}")
    else:
        table = table.reset_index(names=["equation", "name"][-table.index.nlevels :])
        write_frame(
            table if fit.positive is None else table.assign(positive=str(fit.positive)), output
        )

"""The app's model, with what the page shows of it: its cut-off, and one row's reasons."""

from __future__ import annotations

import json
import uuid
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from circumflex.app.job import Job, Rule
from circumflex.core.dataset import Column
from circumflex.core.errors import CircumflexError, count
from circumflex.core.layout import rounded
from circumflex.core.method import FORECAST, REGRESSION
from circumflex.core.privacy import RARE
from circumflex.outcomes.survival import spell_time
from circumflex.pipeline.threshold import costs_among
from circumflex.report.counts import rows_tested, tally_basis
from circumflex.report.wording import event_name, measure, quantity, subject
from circumflex.results.forecasting import other_predictors
from circumflex.results.prediction_table import Outputs, PredictionTable
from circumflex.results.record import Record
from circumflex.results.trained import TrainedModel, record_of
from circumflex.serving.contract import Contract
from circumflex.serving.rows import Refused, read_rows
from circumflex.tables.column_types import level_key
from circumflex.tables.encoding import encode_column
from circumflex.tables.moments import from_days

LEVEL = 0.9
_MOST_REASONS, _MOST_CLASSES, _MOST_LEVELS = 8, 6, 300


@dataclass(frozen=True)
class Model:
    """As it was `trained` or opened, with the `rule` for a cut-off that the user has since set.

    One that was trained here has its `job`, and the `rows` of its table.
    """

    trained: TrainedModel
    source: str
    job: Job | None = None
    rows: pd.DataFrame | None = None
    rule: Rule = None
    id: str = field(default_factory=lambda: uuid.uuid4().hex)

    @cached_property
    def fit(self) -> TrainedModel:
        return self.trained if self.rule is None else self.trained.with_threshold(self.rule)

    @property
    def record(self) -> Record:
        return record_of(self.fit)

    @property
    def is_forecast(self) -> bool:
        return self.record.schema.outcome.is_among(FORECAST)

    @cached_property
    def outputs(self) -> Outputs:
        """Risks and not survival, a number in its column's own units, and any interval."""
        undone = self.record.can_undo_scale
        if self.record.schema.outcome.is_among(REGRESSION):
            with suppress(CircumflexError):
                outputs = Outputs.of(self.fit, undone, LEVEL)
                # Too few held-out rows for that level show only on predicting.
                outputs.predict(pd.DataFrame(columns=self.fit.predictors))
                return outputs
        return Outputs.of(self.fit, undone, as_risk=self.fit.task == "survival")

    @cached_property
    def view(self) -> dict[str, Any]:
        schema = self.record.schema
        return {
            "id": self.id,
            "outcome": subject(self.record),
            "source": self.source,
            "is_forecast": self.is_forecast,
            "classes": list(map(level_key, schema.outcome.classes)),
            "needs": other_predictors(schema) if self.is_forecast else self.fit.predictors,
            "fields": [] if self.is_forecast else list(map(_field, schema.needed)),
        }

    @cached_property
    def decision(self) -> dict[str, Any]:
        """All that changes with the `rule`."""
        job, record = self.job, self.record
        found = {
            "rule": self.rule,
            "script": job and job.script(self.rule),
            "command": job and job.command(self.rule),
        }
        tally = record.tally() if record.has_held_out_chances else None
        if tally is None or tally.confusion is None:
            return found
        event, costs = record.schema.outcome.positive, costs_among(record.predictor.adjustments)
        n_rows, flagged = tally.confusion.sum(axis=1).round(), tally.confusion[:, event].round()
        return found | {
            "cut": self.fit.threshold,
            "event": event_name(record),
            "counts": {
                "caught": flagged[event],
                "missed": n_rows[event] - flagged[event],
                "false_alarms": flagged[1 - event],
                "passed": n_rows[1 - event] - flagged[1 - event],
            },
            "basis": f"{rows_tested(tally, record)} {tally_basis(tally, record)}",
            "costs": costs and costs.sentence(record.held_out_or_binned()),
        }

    def cells(self, frame: pd.DataFrame | None, at: int) -> dict[str, Any]:
        """A row's values, as the page's fields hold them. Without a `frame`, a typical row's."""
        if frame is None:
            return self._contract.made_up_rows(1)[0]
        row = frame.iloc[[at]]
        return {
            column.name: _cell(row[column.name], column) for column in self.record.schema.needed
        }

    def explained(self, cells: dict[str, Any]) -> dict[str, Any]:
        """The prediction for one row, and what each column adds to it."""
        try:
            row = read_rows(json.dumps({"rows": [cells]}).encode(), self._contract.fields, 1)
        except Refused as error:
            raise CircumflexError(f"{error.problems[0]['message']}.") from None
        table = self.outputs.predict(row)
        problems = [f"{problem.message}." for problem in table.problems()]
        if table.predicted.failed[0]:
            raise CircumflexError(" ".join(["It cannot predict this row:", *problems]))
        time = self.outputs.outcome.places[-1] if self.fit.task == "survival" else None
        new, undone = {name: [cell] for name, cell in row.items()}, self.record.can_undo_scale
        found = self.fit.explain(new, original_scale=undone, time=time)
        is_chance = bool(self.fit.classes or time)
        added = found.contributions.iloc[0]
        strongest = added.abs().nlargest(_MOST_REASONS).index
        reasons = [(name, added[name]) for name in strongest]
        if len(rest := added.drop(strongest)):
            reasons.append((count(len(rest), "other column"), rest.sum()))
        base = float(np.ravel(found.base)[0])
        return {
            **self._prediction(table),
            "problems": problems,
            "measure": measure(self.record) or found.measure_of([0]),
            "base": f"{base:.1%}" if is_chance else rounded(base),
            "reasons": [
                {"name": name, "size": size, "text": _signed(size, is_chance)}
                for name, size in reasons
            ],
        }

    @cached_property
    def _contract(self) -> Contract:
        return Contract(self.record, self.outputs)

    def _prediction(self, table: PredictionTable) -> dict[str, Any]:
        names, outcome, name = self.outputs.names, self.outputs.outcome, quantity(self.record)
        said = {key: [table.columns[each][0] for each in some] for key, some in names.items()}
        (value,) = said["values"]
        if "risk" in said:
            labels = [f"by time {spell_time(time)}" for time in outcome.places]
            chances = list(zip(labels, said["risk"], strict=True))
            return {"headline": f"Risk {chances[-1][0]}: {chances[-1][1]:.1%}", "chances": chances}
        if outcome.classes:
            labels = list(map(level_key, outcome.classes))
            chances = list(zip(labels, said.get("probabilities", ()), strict=False))
            if len(chances) > _MOST_CLASSES:
                chances = sorted(chances, key=lambda pair: -pair[1])[:_MOST_CLASSES]
            headline = f"{name}: {level_key(value)}"
            if chances:
                label = level_key(value if self.fit.positive is None else self.fit.positive)
                whose = "" if label == level_key(value) else f" of {label}"
                headline += f" ({dict(chances)[label]:.1%} chance{whose})"
            return {"headline": headline, "chances": chances}
        found = {"headline": f"{name}: {_amount(value)}", "chances": []}
        if "lower" in said:
            low, high = _amount(said["lower"][0]), _amount(said["upper"][0])
            found["range"] = f"Nine times in ten, the truth will lie from {low} to {high}."
        return found


def _field(column: Column) -> dict[str, Any]:
    levels = [level_key(level) for level in column.levels if level != RARE]
    is_listed = column.is_category and not column.worded and len(levels) <= _MOST_LEVELS
    label = f"{column.name}, in days" if column.held_as == "duration" else column.name
    found = {"name": column.name, "label": label, "type": column.kind}
    return found | {"levels": levels if is_listed else None}


def _cell(values: pd.Series, column: Column) -> Any:
    if not column.is_numeric:
        return None if values.isna().all() else level_key(values.iloc[0])
    if not np.isfinite(number := encode_column(values, column)[0]):
        return None
    if column.kind == "date":
        return from_days(np.array([number]))[0].isoformat()
    return bool(number) if column.kind == "boolean" else number


def _amount(value: Any) -> str:
    return rounded(value, 4) if isinstance(value, float) else str(value)


def _signed(size: float, is_chance: bool) -> str:
    if is_chance:
        return f"{100 * size:+z.1f} points"
    return f"+{rounded(size)}" if size > 0 else rounded(size)

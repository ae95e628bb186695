"""A trained model as an equation that a reader can compute, checked against its predictions."""

from __future__ import annotations

import functools
import textwrap
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from circumflex.core import graph
from circumflex.core.arrays import Array, Bools, Floats
from circumflex.core.dataset import Column, Dataset
from circumflex.core.errors import CircumflexError, either, keyword
from circumflex.core.expressing import NotExportable
from circumflex.core.graph import Expression
from circumflex.core.layout import WIDTH
from circumflex.core.method import CLASSIFICATION
from circumflex.core.running import collect_notes
from circumflex.export.terms import Simplifier, column_of, rounded, sources_of
from circumflex.export.text import Writer, comment
from circumflex.outcomes.survival import TIMES_TO_EVENT, Survival, spell_time
from circumflex.results.exporting import answer_to
from circumflex.results.prediction_table import Outputs
from circumflex.results.record import Record
from circumflex.results.trained import TrainedModel, record_of
from circumflex.tables.column_types import level_key

#: The most by which a printed risk may miss. For a number, it is a share of its size or spread.
_TOLERANCE = 1e-6
#: The model's own rounding, where it recalibrates a probability that is within 1e-12 of 1.
_NOISE = 1e-4
_N_PROBES = 2000
_DIGITS = range(6, 18)


class Text(str):
    """Lines that show as they are, at a prompt or in a notebook."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)


@dataclass(frozen=True, eq=False)
class PlainModel:
    """A model's `answers` as a reader's graph, with the `domains` within which they hold.

    `expected` is what the model itself says of some made-up rows, the `probes`.
    """

    record: Record
    outputs: Outputs
    answers: dict[str, Expression]
    domains: list[Expression]
    probes: Dataset | None
    expected: dict[str, Floats]

    @classmethod
    def of(cls, fit: TrainedModel, times: Any) -> PlainModel:
        record, outputs = record_of(fit), Outputs.of(fit, times=times)
        with graph.for_reader():
            answer = answer_to(outputs, list(map(_value, record.schema.needed)))
            answers = _answers(outputs, answer.value, answer.numbers)
        simple = Simplifier(answers)
        model = cls(record, outputs, simple.outputs, simple.domains, None, {})
        if (probes := _probes(record)) is not None:
            probes, expected = predicted(outputs, probes.take(model.holds_for(probes).nonzero()[0]))
            model = replace(model, probes=probes, expected=expected)
        if not model.misses(model.answers, _TOLERANCE / 10):
            return model
        # Multiplied out, a spline with knots that nearly meet loses its digits.
        whole = Simplifier(answers, expands=False).outputs
        if not model.misses(whole, _NOISE):
            return replace(model, answers=whole)
        raise NotExportable("some of its answers rest on infinite or undefined values")

    def holds_for(self, rows: Dataset) -> Bools:
        """Whether each row's values are within the `domains`, or are missing."""
        found, holds = values_for(rows, dict(enumerate(self.domains))), np.ones(len(rows), bool)
        for test in self.domains:
            gaps = [np.isnan(found[each]) for each in sources_of(test)]
            holds &= functools.reduce(np.logical_or, gaps, found[test] > 0)
        return holds

    def misses(self, answers: Mapping[str, Expression], tolerance: float) -> bool:
        if self.probes is None:
            return False
        found = values_for(self.probes, answers)
        for name, expected in self.expected.items():
            scale: Any = 1
            if not (self.outputs.outcome.classes or isinstance(self.outputs.outcome, Survival)):
                middle = np.subtract(*np.quantile(expected, [0.75, 0.25])) if len(expected) else 0
                scale = np.maximum(np.abs(expected), middle)
            if not (np.abs(found[answers[name]] - expected) <= tolerance * scale).all():
                return True
        return False

    def shortened(self) -> dict[str, Expression]:
        """The answers, with the fewest digits that keep them right."""
        if self.probes is None:
            return self.answers
        sizes = values_for(self.probes, self.answers)
        own = {name: np.atleast_1d(sizes[each]) for name, each in self.answers.items()}
        exact = replace(self, expected=own)
        for power in range(6, 24):
            error = 10.0**-power
            if not exact.misses(rounded(self.answers, sizes, error, 17), _TOLERANCE * 0.7):
                break
        tried = (rounded(self.answers, sizes, error, digits) for digits in _DIGITS)
        return next((each for each in tried if not exact.misses(each, _TOLERANCE)), self.answers)

    @property
    def may_lack(self) -> set[str]:
        """The columns without which a row is still predicted."""
        if self.probes is None:
            fills = (e for e in graph.in_order(self.answers.values()) if e.operation == "fill")
            return {name for each in fills if (name := column_of(each))}
        return {self.probes.names[at] for at in np.isnan(self.probes.x).nonzero()[1]}

    @property
    def meanings(self) -> dict[str, str]:
        """What each answer is, in words."""
        outcome = self.outputs.outcome
        if isinstance(outcome, Survival):
            event = f"the probability of the event (coded '{outcome.labels_of_status[1]}')"
            said = [f"{event} by time {spell_time(time)}" for time in outcome.times]
        elif outcome.classes:
            classes = [outcome.positive_label] if outcome.n_classes == 2 else outcome.classes
            said = [f"the probability that {outcome.name} is '{label}'" for label in classes]
        else:
            said = [f"the {level} quantile of {outcome.name}" for level in outcome.quantiles]
        return dict(zip(self.answers, said or [f"the predicted {outcome.name}"], strict=True))


def equation(fit: TrainedModel, time: Any) -> Text:
    with advising(fit, "be written as an equation"):
        model = PlainModel.of(fit, one_time(fit, time))
    schema, shipped = model.record.schema, model.record.shipped
    labels = {column.name: _labels(column, schema.pools_rare_labels) for column in schema.needed}
    writer = Writer(model.shortened(), labels)
    lines = writer.lines(model.domains, model.may_lack)
    if (cut := fit.threshold) not in (None, 0.5):
        classes, event = schema.outcome.classes, schema.outcome.positive
        yes, other = _literal(classes[event]), _literal(classes[1 - event])
        lines.append(f"predicted = {yes!r} if risk >= {cut!r} else {other!r}")
    remarks = [
        f"{schema.formula or schema.outcome.name}, by {shipped.method}",
        *(f"{writer.output_names[name]} is {said}." for name, said in model.meanings.items()),
        *_remarks_on_inputs(model, writer),
    ]
    # Python takes a file's encoding from a comment in its first two lines, so they are ours alone.
    heading = ["# Work these lines out in order. A test in brackets is 1 if true, or else 0.", "#"]
    for remark in remarks:
        wrapped = textwrap.wrap(remark, WIDTH - 2, subsequent_indent="  ", break_long_words=False)
        heading += map(comment, wrapped)
    return Text("\n".join([*heading, "", *lines]))


def one_time(fit: TrainedModel, time: Any) -> Any:
    """By default, the last of the `eval_times`."""
    outcome = record_of(fit).schema.outcome
    if time is None:
        return outcome.eval_times[-1] if isinstance(outcome, Survival) else None
    outcome.require(TIMES_TO_EVENT, f"{keyword('time')} is for a time to an event", "Leave it out.")
    if np.size(time) != 1:
        raise CircumflexError(f"{keyword('time')} is one time. Ask for each in turn.")
    return time


@contextmanager
def advising(fit: TrainedModel, what: str) -> Iterator[None]:
    record = record_of(fit)
    record.shipped.refuse_forecast("An equation")
    try:
        yield
    except NotExportable as refusal:
        outcome, methods = record.schema.outcome, "'lm' or 'glmnet'"
        if isinstance(outcome, Survival):
            methods = "'fineGray'" if outcome.has_competing else "'coxph'"
        elif outcome.is_among(CLASSIFICATION):
            methods = "'glm' or 'glmnet'" if outcome.n_classes == 2 else "'multinom' or 'glmnet'"
        elif outcome.quantiles and not isinstance(refusal, NotASum):
            methods = "'rq'"
        mend = (
            f"Train {methods}, with terms such as rcs(age, 4) for curves, no free text, and "
            f"{keyword('preprocess', 'multipleImpute')} for any missing values. "
            f"{either('explain()', 'The explain command')} shows what any model does."
        )
        if isinstance(refusal, NotASum):
            mend = refusal.mend or mend
        raise CircumflexError(f"This model cannot {what}: {refusal.cause}. {mend}") from None


class NotASum(NotExportable):
    """A model that has an equation, and yet no points for each column."""


def values_for(rows: Dataset, answers: Mapping[Any, Expression]) -> dict[Expression, Array]:
    """Those of all that the `answers` are made of."""
    cells = {source_of(column): rows.x[:, at] for at, column in enumerate(rows.columns)}
    return graph.evaluate(answers.values(), cells)


def predicted(outputs: Outputs, rows: Dataset) -> tuple[Dataset, dict[str, Floats]]:
    """The rows that the model can predict, and its own answers to them."""
    with collect_notes():
        found = outputs.shipped.predictor.predict(replace(rows, outcome=outputs.outcome))
    kept = np.flatnonzero(~found.failed)
    prediction = found.prediction[kept]
    numbers = list(outputs.outcome.as_numbers(prediction).T)
    return rows.take(kept), _answers(outputs, prediction.values, numbers)


def source_of(column: Column) -> Expression:
    """A reader gives a date or a duration in days, and a boolean as 0 or 1."""
    return graph.column("number" if column.is_numeric else "text", column.name)


def _value(column: Column) -> Expression:
    if column.is_numeric:
        return source_of(column)
    n_levels = len(column.levels)
    return graph.level(source_of(column), {float(at): at for at in range(n_levels)}, n_levels)


def _answers(outputs: Outputs, value: Any, numbers: list[Any]) -> dict[str, Any]:
    """By name, from the parts of a prediction, which are expressions or arrays."""
    outcome, names = outputs.outcome, outputs.names
    if isinstance(outcome, Survival):
        risks = [1 - chance for chance in numbers[1:]]
        if len(risks) == 1:
            return {"risk": risks[0]}
        return dict(zip((f"risk_{spell_time(t)}" for t in outcome.times), risks, strict=True))
    if not outcome.classes and not outcome.quantiles:
        return {names["values"][0]: value}
    if outcome.n_classes == 2:
        return {"risk": numbers[outcome.positive]}
    return dict(zip(names.get("probabilities") or names["quantiles"], numbers, strict=True))


def _probes(record: Record) -> Dataset | None:
    """Rows like training's, with some cells anywhere in or near their range, and some missing."""
    if (rows := record.made_up_rows(_N_PROBES)) is None:
        return None
    rng, x = np.random.default_rng(0), rows.x.copy()
    for at, column in enumerate(rows.columns):
        edges = record.column_summaries()[column.name].edges
        anywhere = rng.integers(max(len(column.levels), 1), size=len(x)).astype(np.float64)
        if column.is_numeric:
            anywhere = x[:, at]
            if len(edges) and column.kind != "boolean":
                anywhere = edges[0] + np.ptp(edges) * rng.uniform(-0.1, 1.1, len(x))
        x[:, at] = np.where(rng.random(len(x)) < 0.2, anywhere, x[:, at])
    half = x[: len(x) // 2]
    half[rng.random(half.shape) < 0.2] = np.nan
    return replace(rows, x=x)


def _labels(column: Column, pools_rare_labels: bool) -> list[Any]:
    labels = list(map(_literal, column.levels))
    if column.held_as != "text":
        # factor() and strata() keep a number's levels as text.
        labels = [_as_number(each) if isinstance(each, str) else each for each in labels]
    return [*labels[:-1], ...] if pools_rare_labels and column.is_pooled else labels


def _as_number(label: str) -> str | float:
    with suppress(ValueError):
        if level_key(number := float(label)) == label and np.isfinite(number):
            return int(number) if number.is_integer() else number
    return label


def _literal(label: Any) -> Any:
    """One that Python can spell."""
    label = label.item() if isinstance(label, np.generic) else label
    return label if type(label) in (str, int, float, bool) else level_key(label)


def _remarks_on_inputs(model: PlainModel, writer: Writer) -> Iterator[str]:
    for column in model.record.schema.needed:
        if (name := writer.columns.get(column.name)) is None:
            continue
        if column.kind == "date":
            zone = f", by the clocks of {column.zone}" if column.zone else ""
            yield f"{name} is in days since 1970-01-01{zone}."
        elif column.held_as == "duration":
            yield f"{name} is in days."
        elif column.kind == "boolean":
            yield f"{name} is 1 for true, and 0 for false."
    if any(name != own for name, own in writer.columns.items()):
        yield "row has the columns whose names cannot stand in a formula."
    if model.may_lack:
        yield "A missing value is None."
    if any(name.endswith("_guess") for name in writer.taken - set(writer.columns)):
        yield "One that goes into another column's estimate first gets a guess."

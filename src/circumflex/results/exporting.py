"""A trained model as a graph, from the user's own columns to those that `predict` writes."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd

from circumflex.core import expressing, graph
from circumflex.core.dataset import Column, Dataset
from circumflex.core.errors import CircumflexError, either, keyword
from circumflex.core.expressing import Answer, NotExportable, Row
from circumflex.core.files import PathLike, check_output, replacing
from circumflex.core.graph import MISSING, Expression, where
from circumflex.core.method import CLASSIFICATION, FORECAST, REGRESSION
from circumflex.formula.expressing import traced
from circumflex.preprocess.base import unused_names
from circumflex.results.prediction_table import Outputs
from circumflex.tables.column_types import level_key

_SECONDS_PER_DAY = 86_400
#: A time zone's changes are written out for these years. All of them fall on a quarter hour.
_ZONE_YEARS, _ZONE_STEP = ("1900", "2100"), "15min"


def to_sql(
    outputs: Outputs, table: str | Sequence[str], dialect: str, keep: str | Iterable[str] | None
) -> str:
    from circumflex.export.sql import query

    parts = table.split(".") if isinstance(table, str) else table
    if (
        not isinstance(parts, Sequence)
        or not parts
        or not all(isinstance(p, str) and p for p in parts)
    ):
        raise CircumflexError(
            f"{keyword('table')} is the name of a table in the database, such as 'customers' or "
            "'sales.customers'."
        )
    kept = list(dict.fromkeys(map(str, [keep] if isinstance(keep, str) else keep or ())))
    with _advising(outputs, "SQL"):
        return query(_named(outputs, kept), parts, dialect, kept)


def to_onnx(outputs: Outputs, path: PathLike) -> None:
    from circumflex.export.onnx import model_bytes

    check_output(path)
    shipped = outputs.shipped
    inputs = list(dict.fromkeys(map(_input, shipped.schema.needed)))
    if not inputs:
        raise CircumflexError(
            "This model has no predictor, and an ONNX file needs an input. Export it as SQL."
        )
    facts = {"formula": shipped.schema.formula, "method": shipped.method}
    if (positive := outputs.outcome.positive_label) is not None:
        facts["positive"] = str(positive)
    with _advising(outputs, "ONNX"):
        contents = model_bytes(inputs, _named(outputs, [each.detail for each in inputs]), facts)
    with replacing(path) as file:
        file.write(contents)


@contextmanager
def _advising(outputs: Outputs, form: str) -> Iterator[None]:
    try:
        yield
    except NotExportable as refusal:
        outcome, linear = outputs.outcome, "glmnet"
        if outcome.quantiles:
            linear = "rq"
        methods = [linear]
        if outcome.is_among((*CLASSIFICATION, *REGRESSION, "quantiles")):
            methods.insert(0, "lightgbm")
        listed = either(f"auto(methods={methods})", f"auto --methods {','.join(methods)}")
        mend = f"Train a model that can be, as {listed} does with a short time limit."
        if refusal.reads_words:
            mend = _wordless_mend(outputs)
        raise CircumflexError(
            f"This model cannot be exported as {form}: {refusal.cause}. {refusal.mend or mend} "
            f"{either('`circumflex serve`', 'The serve command')} runs any model as it is."
        ) from None


def _wordless_mend(outputs: Outputs) -> str:
    if all(column.kind == "text" for column in outputs.shipped.schema.columns):
        return "It has no other predictor."
    listed = either("auto(methods=['wordless'])", "auto --methods wordless")
    return f"{listed} gives a blend that leaves free text out, and keeps categories as categories."


def _named(outputs: Outputs, taken: Sequence[str]) -> dict[str, Expression]:
    """The output columns, under names that are not `taken`."""
    shipped, outcome = outputs.shipped, outputs.outcome
    if outcome.is_among(FORECAST):
        raise CircumflexError(
            "A forecast cannot be exported, since it goes on from each series' last values. Load "
            f"the table that {either('forecast()', 'the forecast command')} gives in its place."
        )
    pools = shipped.schema.pools_rare_labels
    answer = answer_to(outputs, [_value(column, pools) for column in shipped.schema.needed])
    value, numbers = answer.value, answer.numbers
    if outcome.classes:
        value = graph.label(value, outcome.classes)
    elif outputs.rescale is not None:
        value = _on_own_scale(outputs, value)
        numbers = expressing.in_rising_order([_undone(outputs, each) for each in numbers])
    arrays = {"values": [value], "probabilities": numbers, "quantiles": numbers}
    arrays["survival"], arrays["risk"] = numbers[1:], [1 - each for each in numbers[1:]]
    names = [name for each in outputs.names.values() for name in each]
    expressions = [each for array in outputs.names for each in arrays[array]]
    return dict(zip(unused_names(names, taken), expressions, strict=True))


def answer_to(outputs: Outputs, values: list[Expression]) -> Answer:
    """What the model says of a row that has these `values` in the columns that it needs."""
    columns = outputs.shipped.schema.needed
    data = Dataset(np.full((1, len(columns)), np.nan), columns, outcome=outputs.outcome)
    return outputs.shipped.predictor.express(Row(values, data))


def _input(column: Column) -> Expression:
    reading: graph.Reading = "number"
    if not column.is_numeric:
        reading = "text"
    elif column.kind == "boolean":
        reading = "boolean"
    elif column.kind == "date":
        reading = "instant" if column.zone else "clock"
    elif column.held_as == "duration":
        reading = "duration"
    return graph.column(reading, column.name)


def _value(column: Column, pools_rare_labels: bool) -> Expression:
    """What `Schema.rows` makes of a cell."""
    cell = _input(column)
    if cell.operation == "text":
        n_levels = len(column.levels)
        code = graph.level(cell, _spellings(column.levels), n_levels)
        if pools_rare_labels and column.is_pooled:
            return where(code.equals(n_levels), n_levels - 1, code)
        return code
    if cell.operation == "boolean":
        return cell
    # A row with an infinity fails. It must not stop a query on its way there.
    number = where(expressing.is_finite(cell), cell, MISSING)
    if cell.operation == "instant":
        number += expressing.steps(number, *_zone_offsets(column.zone))
    return number if cell.operation == "number" else number / _SECONDS_PER_DAY


def _spellings(levels: Sequence[Any]) -> dict[str, int]:
    """Each level's code, also under the text that a database makes of a number or a boolean."""
    keys = [level_key(level) for level in levels]
    places = {key: code for code, key in enumerate(keys)}
    others: dict[str, int] = {}
    if set(keys) <= {"True", "False"}:
        others = {key.lower(): code for key, code in places.items()}
        others |= {str(int(key == "True")): code for key, code in places.items()}
    elif all(key.removeprefix("-").replace(".", "", 1).isdecimal() for key in keys):
        others = {f"{key}.0": code for key, code in places.items() if "." not in key}
        others |= {"-0": places["0"], "-0.0": places["0"]} if "0" in places else {}
    return places | {key: code for key, code in others.items() if key not in places}


@functools.cache
def _zone_offsets(zone: str) -> tuple[Any, Any]:
    """The instants at which a zone's clocks change, and how far they are from UTC's, in seconds."""
    instants = pd.date_range(*_ZONE_YEARS, freq=_ZONE_STEP, tz="UTC", unit="s")
    seconds = instants.asi8.astype(np.float64)
    offsets = instants.tz_convert(zone).tz_localize(None).asi8 - seconds
    changes = np.flatnonzero(np.diff(offsets)) + 1
    return seconds[changes], offsets[np.append(0, changes)]


def _undone(outputs: Outputs, value: Expression) -> Expression:
    return traced(outputs.shipped.schema.term.invert, value)


def _on_own_scale(outputs: Outputs, value: Expression) -> Expression:
    smearing = outputs.shipped.smearing
    if smearing is None or outputs.rescale == outputs.shipped.schema.term.invert:
        return _undone(outputs, value)
    undone = [_undone(outputs, value + node) for node in smearing.nodes]
    counted = graph.linear([where(each.is_missing(), 0, 1) for each in undone], smearing.shares)
    total = graph.linear([graph.fill(each, 0) for each in undone], smearing.shares)
    return total / where(counted > 0, counted, MISSING)

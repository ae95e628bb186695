"""What the service of one model takes and gives, in brief and as an OpenAPI document."""

from __future__ import annotations

from typing import Any

import numpy as np

import circumflex
from circumflex.core import limits
from circumflex.core.dataset import Column
from circumflex.core.display import plain
from circumflex.core.privacy import LEAST_ROWS, RARE
from circumflex.results.prediction_table import Outputs
from circumflex.results.record import Record
from circumflex.serving.rows import Field
from circumflex.tables.moments import from_days

Json = dict[str, Any]

_STRING, _ROW_NUMBER = {"type": "string"}, {"type": "integer", "minimum": 0}
_REFUSALS = {
    "400": f"The body is not JSON, or is nested over {limits.MAX_REQUEST_DEPTH} deep.",
    "413": f"The body is over {limits.MAX_REQUEST_BYTES:,} bytes.",
    "422": "There are too many rows, or one lacks a column or has a cell that cannot be read.",
}


class Contract:
    """A request has at most `most_rows` rows, each with these `fields`, and gets the `outputs`."""

    def __init__(self, record: Record, outputs: Outputs) -> None:
        self.record, self.outputs, schema = record, outputs, record.schema
        fields = {column.name: Field(column) for column in schema.needed}
        if outputs.level is not None:
            # An interval widens with the time ahead.
            for time in schema.read_as("time"):
                if isinstance(time, Column):
                    fields.setdefault(time.name, Field(time, required=False))
        self.fields = list(fields.values())
        self.names = [name for names in outputs.names.values() for name in names]
        self.most_rows = min(limits.MAX_REQUEST_ROWS, limits.MAX_ANSWER_CELLS // len(self.names))

    def schema(self) -> Json:
        outcome = self.record.schema.outcome
        contents = {
            "method": self.outputs.shipped.method,
            "outcome": outcome.name,
            "task": outcome.task,
            "classes": outcome.classes or None,
            "positive": outcome.positive_label,
            "threshold": self.outputs.shipped.predictor.threshold(outcome),
            "columns": [
                {"name": field.column.name, "type": field.column.kind, "required": field.required}
                | ({"levels": self._levels(field.column)} if field.column.is_category else {})
                for field in self.fields
            ],
            "outputs": self.names,
            "limits": {
                "rows": self.most_rows,
                "bytes": limits.MAX_REQUEST_BYTES,
                "depth": limits.MAX_REQUEST_DEPTH,
            },
        }
        return dict(plain(contents))

    def openapi(self) -> Json:
        rows = _list_of("Row") | {"maxItems": self.most_rows}
        answer = _object(predictions=_list_of("Prediction"), problems=_list_of("Problem"))
        refusal = _object(error=_STRING, problems=_list_of("BadCell"))
        predict = {
            "operationId": "predict",
            "summary": "Predict each row. null is a missing value, and other columns are ignored.",
            "requestBody": {"required": True, **_content(_object(rows=rows))},
            "responses": {
                "200": {"description": "A prediction for each row, in order.", **_content(answer)},
                **{
                    code: {"description": why, **_content(refusal)}
                    for code, why in _REFUSALS.items()
                },
            },
        }
        title = f"A model that predicts {self.record.schema.outcome.name}"
        return {
            "openapi": "3.1.0",
            "info": {"title": title, "version": circumflex.__version__},
            "paths": {
                "/predict": {"post": predict},
                "/schema": _get("schema", "The model's columns, outputs and limits."),
                "/health": _get("health", "The service is up."),
            },
            "components": {"schemas": self._components()},
        }

    def made_up_rows(self, n_rows: int) -> list[Json]:
        """Rows as a request has them, with usual values where the model has kept any."""
        columns, data = self.record.schema.needed, self.record.made_up_rows(n_rows)
        x = np.ones((n_rows, len(columns))) if data is None else np.nan_to_num(data.x)
        cells = {column.name: _cells(column, x[:, at]) for at, column in enumerate(columns)}
        return [{name: values[row] for name, values in cells.items()} for row in range(n_rows)]

    def _components(self) -> Json:
        row = _object(**{field.column.name: self._cell(field) for field in self.fields})
        row["required"] = [field.column.name for field in self.fields if field.required]
        outputs: Json = {name: {"type": ["number", "null"]} for name in self.names}
        if classes := self.record.schema.outcome.classes:
            outputs[self.names[0]] = {"enum": [*plain(classes), None]}
        any_row = _ROW_NUMBER | {"type": ["integer", "null"]}
        return {
            "Row": row,
            "Prediction": _object(**outputs),
            "Problem": _object(row=any_row, message=_STRING, predicted={"type": "boolean"}),
            "BadCell": _object(
                row=_ROW_NUMBER, column={"type": ["string", "null"]}, message=_STRING
            ),
        }

    def _cell(self, field: Field) -> Json:
        cell: Json = {"type": [*field.types, "null"], "description": field.wanted}
        if field.column.kind == "boolean":
            return cell | {"enum": [True, False, 0, 1, None]}
        if "number" in field.types:
            cell |= {"minimum": -limits.MAX_REQUEST_NUMBER, "maximum": limits.MAX_REQUEST_NUMBER}
        if field.column.kind == "date":
            cell["anyOf"] = [{"format": "date"}, {"format": "date-time"}]
        elif "string" in field.types:
            cell["pattern"] = "^[^\\x00]*$"
        if field.column.is_category:
            cell["examples"] = plain(self._levels(field.column))
        return cell

    def _levels(self, column: Column) -> list[Any]:
        """Those known to be common. A rare label may point to one person, so no client sees it."""
        if (summary := self.record.column_summaries().get(column.name)) is None:
            return []
        counted = zip(column.levels, summary.counts, strict=False)
        return [level for level, n_rows in counted if n_rows >= LEAST_ROWS and level != RARE]


def _cells(column: Column, values: Any) -> list[Any]:
    if column.kind == "date":
        return [moment.isoformat() for moment in from_days(values)]
    if column.is_numeric:
        return list(values.tolist())
    labels = column.levels or ("some words",)
    return [labels[int(code) % len(labels)] for code in values]


def _object(**properties: Any) -> Json:
    return {"type": "object", "properties": properties, "required": list(properties)}


def _list_of(component: str) -> Json:
    return {"type": "array", "items": {"$ref": f"#/components/schemas/{component}"}}


def _content(schema: Json) -> Json:
    return {"content": {"application/json": {"schema": schema}}}


def _get(name: str, description: str) -> Json:
    answer = {"description": description, **_content({"type": "object"})}
    return {"get": {"operationId": name, "responses": {"200": answer}}}

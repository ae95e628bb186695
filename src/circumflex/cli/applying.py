"""Opening a saved model, and `circumflex evaluate`."""

from __future__ import annotations

from pathlib import Path

from circumflex.cli.data import open_data, print_json
from circumflex.cli.options import File
from circumflex.core.dataset import Column
from circumflex.results.loading import load
from circumflex.results.trained import TrainedModel


def open_model(path: Path, trusted: list[str] | None, threshold: str | None) -> TrainedModel:
    fit = load(path, trusted=trusted or ())
    return fit if threshold is None else fit.with_threshold(threshold)


def evaluate(fit: TrainedModel, data: str, file: File, as_json: bool) -> None:
    schema = fit.schema
    weights = [] if schema.weights is None else [Column(schema.weights)]
    known = [*weights, *schema.outcome_columns, *schema.needed]
    table = open_data(data, file, known, schema.reading)
    evaluation = fit.evaluate(table.require(column.name for column in known))
    if as_json:
        print_json(evaluation.to_dict())
    else:
        print(evaluation)

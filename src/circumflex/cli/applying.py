"""`circumflex predict` and `circumflex evaluate`."""

from __future__ import annotations

import sys
import warnings
from pathlib import Path

import pandas as pd

from circumflex.cli.data import open_data, print_json
from circumflex.cli.options import File
from circumflex.core.dataset import Column
from circumflex.core.errors import CircumflexWarning, count, unknown
from circumflex.core.files import check_output
from circumflex.preprocess.base import unused_names
from circumflex.results.trained import TrainedModel
from circumflex.storage.model_file import load
from circumflex.tables.files.writing import check_table_output, table_text, write_table


def check_destination(output: Path | None, model: Path, data: str) -> None:
    if output is not None:
        check_output(output, [model, data])
        check_table_output(output)


def open_model(path: Path, trusted: list[str] | None, threshold: str | None) -> TrainedModel:
    fit = load(path, trusted=trusted or ())
    return fit if threshold is None else fit.with_threshold(threshold)


def predict(
    fit: TrainedModel,
    data: str,
    file: File,
    output: Path | None,
    keep: list[str],
    level: float | None,
    original_scale: bool,
) -> None:
    table = open_data(data, file, fit.schema.needed, fit.schema.reading)
    frame = table.require(fit.predictors)
    carried = _carried(frame, keep)
    parts = [fit.predict(frame, original_scale=original_scale).to_frame()]
    # The first call has named the rows that cannot be predicted.
    with warnings.catch_warnings(action="ignore", category=CircumflexWarning):
        if fit.classes and fit.facts.probabilities:
            parts.append(fit.predict_proba(frame).add_prefix("probability_"))
        if level is not None:
            parts.append(fit.predict_interval(frame, level, original_scale=original_scale))
    on_other_scale = fit.schema.term.is_transformed and not original_scale and not fit.classes
    parts[0].columns = [f"predicted_{fit.schema.outcome.name}" if on_other_scale else "predicted"]
    made = pd.concat([part.reset_index(drop=True) for part in parts], axis=1)
    made.columns = unused_names(made.columns, carried.columns)
    result = pd.concat([carried, made], axis=1)
    if output is None:
        sys.stdout.write(table_text(result))
    else:
        write_table(result, output)
        print(f"Wrote {count(len(result), 'row')} to {output}", file=sys.stderr)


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


def _carried(frame: pd.DataFrame, keep: list[str]) -> pd.DataFrame:
    """The columns that were asked for, after the file's own row names if it has any."""
    names = [n.strip() for given in keep for n in ([given] if given in frame else given.split(","))]
    for name in names:
        if name not in frame:
            raise unknown("column", name, frame.columns, "for --keep")
    carried = frame[list(dict.fromkeys(names))].reset_index(drop=True)
    if not isinstance(frame.index, pd.RangeIndex):
        carried.insert(0, unused_names(["row"], names)[0], frame.index.to_flat_index())
    return carried

"""`circumflex predict`: a chunk of rows at a time, so that memory does not grow with the file."""

from __future__ import annotations

import sys
import warnings
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile

import pandas as pd

from circumflex.cli.data import open_chunks
from circumflex.cli.options import File
from circumflex.cli.totals import WarningTotals
from circumflex.core.dataset import Column
from circumflex.core.errors import (
    CircumflexWarning,
    count,
    unknown,
    worded,
)
from circumflex.core.files import PathLike, check_output
from circumflex.pipeline.smearing import OriginalScale
from circumflex.preprocess.base import unused_names
from circumflex.results.trained import TrainedModel
from circumflex.tables.files import writing


def check_destination(output: Path | None, *inputs: PathLike) -> None:
    if output is not None:
        check_output(output, inputs)
        writing.check_table_output(output)


@dataclass(frozen=True)
class Predicting:
    """What to write for each row: the columns to `keep`, and the model's answers."""

    fit: TrainedModel
    keep: list[str]
    level: float | None
    original_scale: OriginalScale
    times: str | None = None

    def run(self, data: str, file: File, output: Path | None) -> None:
        schema, predictors, totals = self.fit.schema, self.fit.predictors, WarningTotals()
        kept = [name.strip() for given in self.keep for name in given.split(",")]
        known: list[Column | str] = list(schema.needed)
        if self.level is not None and schema.time is not None and schema.time not in predictors:
            # An interval widens with the time ahead.
            known, predictors = [*known, *schema.read_as(schema.time)], [*predictors, schema.time]
        with TemporaryFile() as scratch:
            spool = writing.Spool(scratch)
            for chunk in open_chunks(data, file, known, schema.reading, kept):
                frame = chunk.table.readable(predictors)
                carried = carried_columns(frame, self.keep)
                with totals.gathering(len(frame)):
                    answers = self._answers(frame)
                answers.columns = unused_names(answers.columns, carried.columns)
                untyped = set(carried) - {*predictors, *(file.text or ())} if chunk.is_text else ()
                spool.add(pd.concat([carried, answers], axis=1), untyped)
                writing.require_room(output, spool.n_rows, carried.shape[1] + answers.shape[1])
            chunk.table.require(())
            totals.warn()
            _write(spool, output)
        tell_scale(self.fit, self.original_scale)

    def _answers(self, frame: pd.DataFrame) -> pd.DataFrame:
        fit, original_scale = self.fit, self.original_scale
        parts = [fit.predict(frame, original_scale=original_scale).to_frame()]
        # The first call has named the rows that cannot be predicted.
        with warnings.catch_warnings(action="ignore", category=CircumflexWarning):
            if fit.classes and fit.facts.probabilities:
                parts.append(fit.predict_proba(frame).add_prefix("probability_"))
            if self.times or "survival" in fit.schema.outcome.outputs:
                curves = fit.predict_survival(frame, self.times and self.times.split(","))
                parts.append(curves.rename(columns="survival_{:.10g}".format))
            if "quantiles" in fit.schema.outcome.outputs:
                quantiles = fit.predict_quantiles(frame, original_scale=original_scale)
                parts.append(quantiles.add_prefix("quantile_"))
            if self.level is not None:
                parts.append(fit.predict_interval(frame, self.level, original_scale=original_scale))
        on_other_scale = fit.on_other_scale and not original_scale
        name = f"predicted_{fit.schema.outcome.name}" if on_other_scale else "predicted"
        parts[0].columns = [name]
        return pd.concat([part.reset_index(drop=True) for part in parts], axis=1)


def tell_scale(fit: TrainedModel, original_scale: OriginalScale) -> None:
    for note in fit.rescaling_notes(original_scale):
        print(worded(note), file=sys.stderr)


def carried_columns(frame: pd.DataFrame, keep: list[str]) -> pd.DataFrame:
    """The columns that were asked for, after the file's own row names if it has any."""
    lists = ([given] if given in frame else given.split(",") for given in keep)
    names = [name.strip() for each in lists for name in each]
    for name in names:
        if name not in frame:
            raise unknown("column", name, frame.columns, "for --keep")
    carried = frame[list(dict.fromkeys(names))].reset_index(drop=True)
    if not isinstance(frame.index, pd.RangeIndex):
        carried.insert(0, unused_names(["row"], names)[0], frame.index.to_flat_index())
    return carried


def write_frame(frame: pd.DataFrame, output: Path | None) -> None:
    """Write a whole table, as predictions are written."""
    writing.require_room(output, *frame.shape)
    with TemporaryFile() as scratch:
        spool = writing.Spool(scratch)
        spool.add(frame)
        _write(spool, output)


def _write(spool: writing.Spool, output: Path | None) -> None:
    if output is None:
        sys.stdout.flush()
        writing.write_text(spool, sys.stdout.buffer)
    else:
        writing.write_table(spool, output)
        print(f"Wrote {count(spool.n_rows, 'row')} to {output}", file=sys.stderr)

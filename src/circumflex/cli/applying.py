"""The commands that put a saved model to a table, or show what it holds."""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import circumflex
from circumflex.cli import files, options
from circumflex.cli.files import DataFile, OptionalDataFile, SavedModel
from circumflex.cli.options import AsJson, CutOff, Destination, Keep, OutcomeScale, ShowRows
from circumflex.core.errors import CircumflexError, CircumflexWarning, unknown
from circumflex.core.files import check_output

if TYPE_CHECKING:
    import pandas as pd

    from circumflex.core.dataset import Column
    from circumflex.results.prediction_table import Outputs
    from circumflex.results.shortlist import Shortlist

_listing = options.panel("A shortlist, in falling order of risk")


def predict(
    saved: SavedModel,
    scale: OutcomeScale,
    file: DataFile,
    output: Destination = None,
    keep: Keep = None,
    interval: options.IntervalLevel = None,
    threshold: CutOff = None,
    times: options.SurvivalTimes = None,
    risk: Annotated[
        bool, typer.Option("--risk", help="For Surv(): give the risk, in place of survival.")
    ] = False,
    top: Annotated[int | None, _listing("Keep only so many rows.", "N")] = None,
    value: Annotated[str | None, _listing("Rank by the risk times this amount.", "COLUMN")] = None,
    reasons: Annotated[int | None, _listing("Reasons to give for each row (3).", "N")] = None,
    label: Annotated[str | None, _listing("Of many classes, the one to rank by.", "CLASS")] = None,
) -> None:
    """Predict each row of a table with a saved model, or make a shortlist of them."""
    files.check_destination(output, saved.model, file.data)
    saved.use_threshold(threshold)
    outputs = saved.outputs(scale, interval, times, risk)
    if (top, value, reasons, label) == (None, None, None, None):
        _write_predictions(outputs, file, output, keep or [])
    else:
        from circumflex.results.shortlist import REASONS, Shortlist
        from circumflex.results.trained import record_of

        reasons = REASONS if reasons is None else reasons
        shortlist = Shortlist.of(record_of(saved.fit), outputs, top, value, reasons, label)
        _write_shortlist(shortlist, file, output, keep)
    saved.tell_scale(scale)


def _write_predictions(
    outputs: Outputs, file: DataFile, output: Path | None, keep: list[str]
) -> None:
    from circumflex.results.prediction_table import side_by_side

    totals = _WarningTotals()
    with files.table_to(output) as written:
        for frame, untyped in _chunks(outputs, file, keep):
            carried = _carried_columns(frame, keep)
            with totals.gathering(len(frame)):
                predictions = outputs.predict(frame)
                predictions.warn()
            written.add(side_by_side(carried, predictions.frame()), untyped & {*carried})
        totals.warn()


def _write_shortlist(
    shortlist: Shortlist, file: DataFile, output: Path | None, keep: list[str] | None
) -> None:
    """With all of the file's columns, unless some are named to `keep`."""
    import pandas as pd

    from circumflex.results.shortlist import Ranking
    from circumflex.tables.files.writing import with_row_labels

    totals, parts, n_rows, shown, texts = _WarningTotals(), [], 0, None, set[str]()
    for frame, untyped in _chunks(shortlist.outputs, file, keep, shortlist.value):
        if is_numbered := isinstance(frame.index, pd.RangeIndex):
            frame.index = pd.RangeIndex(n_rows, n_rows + len(frame))
        n_rows += len(frame)
        with totals.gathering(len(frame)):
            parts.append(shortlist.rank(frame))
        if keep:
            shown = _kept_names(frame, [*keep, *filter(None, [shortlist.value])])
        texts |= untyped
        if shortlist.top is not None:
            parts = [Ranking.joined(parts).best(shortlist.top)]
    totals.warn()
    table = shortlist.table(Ranking.joined(parts).best(shortlist.top), shown)
    with files.table_to(output) as written:
        table = table if keep and is_numbered else with_row_labels(table)
        written.add(table, texts & {*table.select_dtypes(exclude="number")})


def _chunks(
    outputs: Outputs, file: DataFile, keep: list[str] | None, value: str | None = None
) -> Iterator[tuple[pd.DataFrame, set[str]]]:
    """A few rows at a time, so that memory does not grow with the file.

    With each come the names of the columns that were left as the file's own text.
    """
    schema = outputs.shipped.schema
    known: list[Column | str] = list(schema.needed)
    used, time = [column.name for column in schema.needed], schema.column_for("time")
    if outputs.level is not None and time is not None and time not in used:
        # An interval widens with the time ahead.
        known += schema.read_as("time")
        used.append(time)
    if value is not None and value not in used:
        known.append(value)
        used.append(value)
    kept = None if keep is None else [name.strip() for given in keep for name in given.split(",")]
    for chunk in file.chunks(known, schema.reading, kept):
        frame = chunk.readable(used)
        untyped = {*frame, "row"} - {*used, *(file.text or ())} if chunk.is_text else set()
        yield frame, untyped
    chunk.require(())


def evaluate(
    saved: SavedModel,
    scale: OutcomeScale,
    file: DataFile,
    threshold: CutOff = None,
    as_json: AsJson = False,
    by: Annotated[str | None, options.in_scoring("Score each subgroup too.", "COLUMN")] = None,
    groups: Annotated[
        str | None, options.in_scoring("Rows that are not independent.", "COLUMN")
    ] = None,
    times: Annotated[
        str | None, options.in_scoring("For Surv(): when to score the risks.", "365,730")
    ] = None,
    calibration: Annotated[
        bool, options.in_scoring("Add the calibration, pooled over --by.", None, "--calibration")
    ] = False,
    confusion: Annotated[
        bool, options.in_scoring("For classes: add caret's statistics.", None, "--confusion-matrix")
    ] = False,
    against: Annotated[
        Path | None, options.in_scoring("Say whether it beats this other model.", "MODEL")
    ] = None,
    report: Annotated[
        Path | None, options.in_output("Write a validation report.", "FILE.html")
    ] = None,
    show_rows: ShowRows = False,
) -> None:
    """Score a saved model on a table that has the outcome."""
    from circumflex.metrics.evaluation import ClassEvaluation

    if report is not None:
        check_output(report, [saved.model, file.data, against or saved.model])
    saved.use_threshold(threshold)
    fit = saved.fit
    if calibration and saved.shipped.schema.outcome.task != "survival":
        saved.shipped.require_probabilities("--calibration")
    if confusion and not saved.shipped.schema.outcome.classes:
        raise CircumflexError("--confusion-matrix needs a model of classes. Leave it out.")
    columns = [*saved.scored_columns(), *saved.shipped.schema.needed]
    keywords: dict[str, Any] = {"by": by, "groups": groups, "original_scale": scale.asked}
    if times is not None:
        keywords["times"] = times.split(",")
    if against is not None:
        other = replace(saved, model=against)
        columns += [*other.shipped.schema.outcome_columns, *other.shipped.schema.needed]
        keywords["against"] = other.fit
    frame = file.read_for(saved, *columns, by, groups)
    evaluation = fit.evaluate(frame, **keywords)
    time = max(map(float, keywords["times"])) if times else None
    calibrate = partial(circumflex.calibration, fit, frame, groups=groups, time=time)
    with warnings.catch_warnings():
        # The calibration is of the same rows, and would warn of what the evaluation says.
        for note in evaluation.notes:
            warnings.filterwarnings("ignore", re.escape(note), CircumflexWarning)
        curve = calibrate() if calibration else None
        centres = calibrate(by=by) if calibration and by else None
    matrix = evaluation.confusion_matrix if isinstance(evaluation, ClassEvaluation) else None

    def show() -> None:
        if as_json:
            more = {"calibration": curve.statistics.to_dict("index")} if curve else {}
            more |= {"calibration_by": centres.to_dict()} if centres else {}
            files.print_json(evaluation.to_dict() | more)
        else:
            print(
                evaluation,
                *filter(None, [matrix if confusion else None, curve, centres]),
                sep="\n\n",
            )

    def write_report(path: Path) -> None:
        fit.report(path, frame, show_rows=show_rows, **keywords)

    files.attempt_each([show, *files.writing(write_report, "report", report)])


def explain(
    saved: SavedModel,
    scale: OutcomeScale,
    file: DataFile,
    output: Destination = None,
    keep: Keep = None,
    background: Annotated[
        str | None, typer.Option(help="The rows to set them against.", metavar="DATA")
    ] = None,
    label: Annotated[
        str | None, typer.Option(help="Of many classes, the one to explain.", metavar="CLASS")
    ] = None,
    time: options.RiskTime = None,
    seed: Annotated[int, typer.Option(help="Fixes the draws.", metavar="N")] = 0,
) -> None:
    """Say what each column adds to each row's prediction."""
    from circumflex.results.prediction_table import side_by_side

    files.check_destination(output, saved.model, file.data, background or file.data)
    fit = saved.fit
    frame = file.read_for(saved, *saved.shipped.schema.needed)
    carried = _carried_columns(frame, keep or ())
    others = None
    if background:
        others = replace(file, data=background).read_for(saved, *saved.shipped.schema.needed)
    result = fit.explain(
        frame, others, label=label, original_scale=scale.asked, time=time, seed=seed
    )
    table = result.contributions.add_prefix("contribution_")
    table.insert(0, "base", result.base)
    if result.classes is not None:
        table.insert(0, "class", result.classes)
    name = "probability" if fit.classes else saved.outputs(scale).names["values"][0]
    name = name if time is None else f"risk_{time:.10g}"
    table[name if fit.positive is None else f"{name}_{fit.positive}"] = result.prediction
    with files.table_to(output) as written:
        written.add(side_by_side(carried, table))
    saved.tell_scale(scale)


def effect(
    saved: SavedModel,
    scale: OutcomeScale,
    file: DataFile,
    column: Annotated[list[str], typer.Option(help="The column to vary. May be given twice.")],
    kind: Annotated[str, typer.Option(help="partial or ale.")] = "partial",
    time: options.RiskTime = None,
    output: Destination = None,
) -> None:
    """Show how the mean prediction of a table's rows moves with a column."""
    files.check_destination(output, saved.model, file.data)
    frame = file.read_for(saved, *saved.shipped.schema.needed)
    found = circumflex.effect(
        saved.fit, column, frame, kind=kind, original_scale=scale.asked, time=time
    )
    if output is None:
        print(found)
        return
    with files.table_to(output) as written:
        written.add(found.curve)
    saved.tell_scale(scale)


def importance(
    saved: SavedModel,
    file: OptionalDataFile,
    scale: Annotated[bool, typer.Option(help="Make the greatest 100.")] = True,
    output: Destination = None,
) -> None:
    """Rank the predictors, by the loss from shuffling each in a table that has the outcome."""
    files.check_destination(output, saved.model, file.data or saved.model)
    frame = None
    if file.data:
        frame = file.read_for(saved, *saved.scored_columns(), *saved.shipped.schema.needed)
    found = circumflex.var_imp(saved.fit, frame, scale=scale)
    if output is None:
        print(found)
        return
    with files.table_to(output) as written:
        written.add(found.importance.rename_axis("column").reset_index())


def coefficients(
    saved: SavedModel,
    exponentiate: Annotated[
        bool, typer.Option("--exponentiate", help="Give odds, rate or hazard ratios.")
    ] = False,
    level: Annotated[float, typer.Option(help="The intervals' confidence.")] = 0.95,
    counts: Annotated[
        bool, typer.Option("--counts", help="Give R's errors, for weights that count rows.")
    ] = False,
    output: Destination = None,
) -> None:
    """Show a saved model's equation, with intervals and tests."""
    from circumflex.learners.linear.model import LinearModel
    from circumflex.learners.linear.printing import remarks

    files.check_destination(output, saved.model)
    fit = saved.fit
    table = fit.coefficient_table(level, exponentiate, counts=counts)
    if output is None:
        print(table.to_string(float_format="{:.4g}".format, na_rep=""))
        if isinstance(model := fit.final_model, LinearModel) and model.untested_:
            print(f"\n{remarks(model.untested_)}")
        return
    table = table.reset_index(names=["equation", "name"] if table.index.nlevels > 1 else "name")
    with files.table_to(output) as written:
        written.add(table if fit.positive is None else table.assign(positive=str(fit.positive)))


def drift(
    saved: SavedModel,
    file: DataFile,
    as_json: AsJson = False,
    fail: Annotated[
        bool, typer.Option("--fail", help="Exit with status 1 if anything has drifted.")
    ] = False,
) -> None:
    """Say which columns of a table, and whether its predictions, have moved since training."""
    frame = file.read_for(saved, *saved.shipped.schema.columns)
    table = circumflex.drift(saved.fit, frame, predictions=True)
    if as_json:
        files.print_json(table.reset_index().to_dict("records"))
    else:
        print(table.rename_axis(None).to_string(float_format="{:.3f}".format, na_rep=""))
    if fail and table["drifted"].any():
        raise typer.Exit(1)


class _WarningTotals:
    """Gathers the warnings about a file's chunks, to give each once with the total of its rows."""

    def __init__(self) -> None:
        from circumflex.core.notes import RowTroubles

        self._rows, self._others = RowTroubles(), dict[str, None]()

    @contextmanager
    def gathering(self, n_rows: int) -> Iterator[None]:
        from circumflex.core.notes import RowTroubles

        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", CircumflexWarning)
            yield
        troubles = RowTroubles(n_rows)
        for warning in (each.message for each in caught):
            if isinstance(warning, CircumflexWarning) and isinstance(warning.note, RowTroubles):
                troubles = warning.note
            else:
                self._others[str(warning)] = None
        self._rows += troubles

    def warn(self) -> None:
        for note in filter(None, [self._rows, *self._others]):
            warnings.warn(CircumflexWarning(note), stacklevel=2)


def _kept_names(frame: pd.DataFrame, keep: Iterable[str]) -> list[str]:
    lists = ([given] if given in frame else given.split(",") for given in keep)
    names = [name.strip() for each in lists for name in each]
    for name in names:
        if name not in frame:
            raise unknown("column", name, frame.columns, "for --keep")
    return list(dict.fromkeys(names))


def _carried_columns(frame: pd.DataFrame, keep: Iterable[str]) -> pd.DataFrame:
    """The columns that were asked for, after the file's own row names if it has any."""
    import pandas as pd

    from circumflex.preprocess.base import unused_names

    names = _kept_names(frame, keep)
    carried = frame[names].reset_index(drop=True)
    if not isinstance(frame.index, pd.RangeIndex):
        carried.insert(0, unused_names(["row"], names)[0], frame.index.to_flat_index())
    return carried

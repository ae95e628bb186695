"""From the user's table to checked training rows and their resamples."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from circumflex.core.arrays import Array, Bools, Floats, Ints
from circumflex.core.dataset import Column, Dataset
from circumflex.core.errors import CircumflexError, count, keyword, listing
from circumflex.core.method import Parameter
from circumflex.core.notes import Note
from circumflex.core.outcome import Outcome, OutcomeKind, OutcomeRequest
from circumflex.core.privacy import LEAST_ROWS, RARE
from circumflex.formula.expression import EARLIER, only_for_forecasts
from circumflex.formula.formula import Formula
from circumflex.formula.outcome import OutcomeTerm
from circumflex.intake import cautions, series, timeline
from circumflex.intake.baseline import Baseline
from circumflex.intake.inputs import Inputs, has_outcome, read_inputs, read_table_argument
from circumflex.intake.row_splits import ChooseControl, split_rows
from circumflex.intake.schema import ROLES, Schema
from circumflex.intake.ties import Tie, comparable, find_tie
from circumflex.metrics.inputs import read_weights
from circumflex.outcomes.kinds import KINDS, read_outcome
from circumflex.outcomes.series import Series, series_names
from circumflex.resampling.control import TrainControl
from circumflex.resampling.copies import Repeats, find_repeats
from circumflex.resampling.schemes import time_column, time_values
from circumflex.resampling.splits import Resamples
from circumflex.tables.column_types import describe_column, describe_columns, level_key
from circumflex.tables.encoding import (
    READING,
    column_like,
    encode,
    encode_column,
    encode_for_training,
)
from circumflex.tables.frames import SparseTable

_GLANCE = 100
#: The keywords that only some kinds of outcome take.
OUTCOME_KEYWORDS = tuple(dict.fromkeys(name for kind in KINDS for name in kind.keywords))


@dataclass(frozen=True)
class DataKeywords:
    """What the user said of the rows: the `roles` of columns, the outcome, and how to split them.

    Each of the `roles` is a column's name or a value for each row, and may be None or absent.
    """

    roles: dict[str, Any]
    control: Any = None
    seed: Any = 0
    task: Any = None
    positive: Any = None
    for_outcome: dict[str, Any] = field(default_factory=dict)

    def column_for(self, role: str) -> str | None:
        name = self.roles.get(role)
        return name if isinstance(name, str) else None


@dataclass(frozen=True)
class TrainingData:
    """The checked rows and their resamples, which every method in a run shares.

    `notes` are remarks on the data, and `baseline` holds the user's existing predictions.
    `tie` is a column that may tie rows together, and that the resamples part. `lags` has the
    predictors that hold earlier outcomes, each with the periods since its latest one.
    Rows of weight zero are not in `data`. If there are any, `with_weightless` holds the
    predictors of all rows that have an outcome, and their index.
    """

    data: Dataset
    index: pd.Index
    formula: Formula
    schema: Schema
    control: TrainControl
    resamples: Resamples
    seed: int
    notes: list[Note]
    baseline: Baseline | None = None
    with_weightless: tuple[Dataset, pd.Index] | None = None
    tie: Tie | None = None
    lags: dict[str, int] = field(default_factory=dict)
    #: Each row's label in the column of groups.
    groups: pd.Index | None = None


def read_training_data(
    first: Any,
    second: Any,
    keywords: DataKeywords,
    able: Collection[OutcomeKind],
    choose: ChooseControl | None = None,
) -> TrainingData:
    """Read a formula and a table, or x and y. `able` is what the method can do.

    Where the user gave no control, `choose` picks one for the rows.
    """
    choose = choose if keywords.control is None else None
    table, other = read_table_argument(first, second)
    keywords = replace(
        keywords,
        roles={role: table.by_name(given, role) for role, given in keywords.roles.items()},
        control=read_control(keywords.control),
        seed=_seed(keywords.seed),
    )
    reserved = {keywords.column_for(name) for name, role in ROLES.items() if not role.stays_in_dot}
    inputs = read_inputs(table, other, set(filter(None, reserved)), isinstance(first, str))
    factors, labels = (
        inputs.formula.only_as_factors,
        series_names(keywords.for_outcome.get("series")),
    )
    return _read(
        inputs,
        keywords,
        partial(_outcome, inputs.term, keywords, able),
        partial(_describe_predictors, factors, labels, keywords.column_for("time")),
        choose,
    )


def with_formula(
    training: TrainingData, formula: Any, table: Any, keywords: DataKeywords
) -> TrainingData:
    """The same rows, outcome and resamples, with other predictors."""
    shared = training.data
    unsplit = replace(keywords, control="none", seed=training.seed)
    own = read_training_data(formula, table, unsplit, shared.outcome.kinds)
    if own.data.outcome != shared.outcome or not np.array_equal(own.data.y, shared.y):
        raise CircumflexError(
            f"'{formula}' predicts another outcome than '{shared.outcome.name}', so the scores "
            "could not be compared. Give every formula the same left side."
        )
    data = replace(own.data, groups=shared.groups, together=shared.together)
    notes, tie = training.notes, training.tie
    if own.schema.shortest_lag != training.schema.shortest_lag:
        notes = [*notes, *series.on_lags(own.lags, training.resamples)]
    return replace(
        own, data=data, notes=notes, tie=tie, control=training.control, resamples=training.resamples
    )


def read_rows_like(schema: Schema, new: Any, keywords: DataKeywords) -> TrainingData:
    """Other rows, read as a trained model's were: with its types, and its order of levels."""
    table, _ = read_table_argument(schema.frame(new), schema.term.label)
    frame, term = table.frame, schema.term
    # A column that no longer holds what it held is refused here, as it is by `predict`.
    encode(frame, schema.columns)
    formula = Formula.of_columns([column.name for column in schema.columns])
    formula = replace(formula, text=schema.formula)
    values = term.evaluate(frame, schema.outcome_columns)
    inputs = Inputs(frame, formula, term, values, isinstance(new, pd.DataFrame), [])
    return _read(
        inputs,
        keywords,
        schema.outcome.read_again,
        lambda rows: [column_like(column, rows) for column in schema.columns],
    )


def _read(
    inputs: Inputs,
    keywords: DataKeywords,
    read_y: Callable[[Any], tuple[Outcome, Array]],
    describe: Callable[[pd.DataFrame], list[Column]],
    choose: ChooseControl | None = None,
) -> TrainingData:
    control, seed, time_name = keywords.control, keywords.seed, keywords.column_for("time")
    beside = {role: inputs.beside(keywords.roles.get(role), role) for role in ROLES}
    if not (answered := has_outcome(inputs.outcome)).any():
        raise CircumflexError(f"The outcome '{inputs.term.label}' is missing in every row.")
    weights = read_weights(_rows(beside["weights"], answered))
    kept = answered.copy()
    if weights is not None:
        kept[answered], weights = weights > 0, weights[weights > 0]
    frame, time = _rows(inputs.frame, kept), _rows(beside["time"], kept)
    outcome, y = read_y(_rows(inputs.outcome, kept))
    periods = None if time is None else time_values(time)
    sources = frame[_source_names(inputs, outcome, keywords)]
    data = encode_for_training(sources, describe(sources))
    _refuse_infinities(data)
    data = replace(data, y=y, outcome=outcome, weights=weights, time=periods)
    groups = _rows(beside["groups"], kept)
    if isinstance(outcome, Series):
        assert time_name is not None
        data = timeline.placed(data, frame, time_name, inputs.formula)
    given = _rows(beside["baseline"], kept)
    baseline = None if given is None else Baseline.read(given, frame, inputs.term, outcome)
    names = _all_but_the_outcome(inputs)
    # Each row of a forecast has a period and a series of its own.
    are_independent = keywords.roles.get("groups") is False or data.series is not None
    repeats = Repeats() if are_independent else _repeats(data, frame, names)
    split = split_rows(control, data, groups, repeats, seed, None if kept.all() else kept, choose)
    lags = series.outcome_lags(data, _outcome_scales(inputs, frame, kept), time_name)
    notes = [*cautions.on_rows_left_out(answered, kept), *cautions.on_columns(inputs, frame, data)]
    if isinstance(outcome, Series):
        timeline.refuse_given_lags(lags, outcome)
        notes += timeline.cautions(data)
    else:
        notes += [
            *cautions.on_competing_events(inputs, frame, data),
            *split.notes,
            *cautions.on_time(inputs, time_name, time, split.resamples, data),
            *series.on_lags(lags, split.resamples),
            *series.on_overlap(frame, names, split.data, split.resamples),
            *cautions.on_predictors(split.data, repeats.copies, time_name),
        ]
    tie = None
    if keywords.roles.get("groups") is None and not are_independent:
        tie = find_tie(frame, names, split.data, split.resamples)
    columns = tuple(column.without_rows() for column in data.columns)
    schema, weightless = _schema(inputs, replace(data, columns=columns), keywords, time), None
    if (kept != answered).any():
        everyone = _rows(inputs.frame, answered)
        weightless = replace(encode(everyone, columns), outcome=outcome), everyone.index
    return TrainingData(
        split.data,
        frame.index,
        inputs.formula,
        replace(schema, shortest_lag=min(lags.values(), default=None)),
        split.control,
        split.resamples,
        seed,
        notes,
        baseline,
        weightless,
        tie,
        lags,
        None if groups is None else pd.Index(groups.to_numpy()),
    )


def _source_names(inputs: Inputs, outcome: Outcome, keywords: DataKeywords) -> list[str]:
    formula = inputs.formula
    if isinstance(outcome, Series):
        if (groups := keywords.roles.get("groups")) is not None and groups is not False:
            raise CircumflexError(
                f"A forecast is of the series that it knows, so {keyword('groups')} is not for it. "
                f"Name the column in {keyword('series')}."
            )
        time = keywords.column_for("time")
        return timeline.source_columns(formula, inputs.term, outcome, time, inputs.frame)
    for variable in formula.variables:
        for node in (node for node in variable.node.walk() if node.kind in EARLIER):
            raise only_for_forecasts(node.kind)
    return formula.sources


def _all_but_the_outcome(inputs: Inputs) -> list[str]:
    """The table's columns that may show which rows belong together."""
    if isinstance(inputs.frame, SparseTable):
        return []
    outcome = set(inputs.term.sources) - set(inputs.formula.sources)
    return [name for name in inputs.frame.columns.tolist() if name not in outcome]


def _repeats(data: Dataset, frame: pd.DataFrame, names: list[str]) -> Repeats:
    predictors = set(data.names)
    if not (others := [name for name in names if name not in predictors]):
        return find_repeats(data)
    return find_repeats(data, lambda rows: comparable(frame.iloc[rows][others]))


def _outcome_scales(inputs: Inputs, frame: pd.DataFrame, kept: Bools) -> Iterator[Floats]:
    """The outcome as a predictor would hold it, and the columns that it was computed from."""
    if inputs.outcome.ndim == 1:
        sources = inputs.term.sources if inputs.term.is_transformed else ()
        for values in (_rows(inputs.outcome, kept), *(frame[name] for name in sources)):
            yield encode_column(values, describe_column(values))


def _outcome(
    term: OutcomeTerm, keywords: DataKeywords, able: Collection[OutcomeKind], values: Any
) -> tuple[Outcome, Array]:
    task = keywords.task
    if term.as_classes and str(task).lower() == "regression":
        raise CircumflexError(
            f"factor() makes the outcome classes. Leave out it or {keyword('task')}."
        )
    task = task or ("classification" if term.as_classes else None)
    own = {name: given for name, given in keywords.for_outcome.items() if given is not None}
    computed = term.is_transformed and term.node.arguments[-1].kind != "column"
    return read_outcome(
        OutcomeRequest(values, term.label, able, task, keywords.positive, own, computed)
    )


def read_control(control: Any) -> TrainControl:
    if isinstance(control, TrainControl):
        return control
    if control is None:
        return TrainControl()
    if isinstance(control, str) or hasattr(control, "get_n_splits"):
        return TrainControl(control)
    raise CircumflexError(
        f"control must be a TrainControl, such as TrainControl('cv', number=5), not {control!r}."
    )


def _seed(seed: Any) -> int:
    if seed is None:
        return int(np.random.default_rng().integers(2**31))
    return int(Parameter("seed", 0, kind=int).check(seed))


def _rows(table: Any, kept: Bools) -> Any:
    return table if table is None or kept.all() else table[kept]


def _describe_predictors(
    factors: set[str], series_columns: Collection[str], time_name: str | None, chosen: pd.DataFrame
) -> list[Column]:
    columns = list(describe_columns(chosen))
    for at, column in enumerate(columns):
        is_text_date = column.kind == "date" and column.held_as.startswith("text")
        is_factor = column.name in factors and (column.kind in ("number", "text") or is_text_date)
        if is_factor or (column.name in series_columns and not column.is_category):
            columns[at] = _as_factor(chosen[column.name])
        elif column.name == time_name and column.name not in factors:
            # As labels, the held-out times would all be unknown ones.
            columns[at] = time_column(chosen[column.name])
    return columns


def _as_factor(values: pd.Series) -> Column:
    column = describe_column(values.astype("category"))
    return replace(column, levels=tuple(map(level_key, column.levels)))


def _refuse_infinities(data: Dataset) -> None:
    if n_infinite := int(np.isinf(data.stored).sum()):
        where = np.array(data.names)[np.unique((abs(data.x) == np.inf).nonzero()[1])]
        raise CircumflexError(
            f"There are infinite values in {listing(where)} "
            f"({count(n_infinite, 'cell')}). Correct them, or make them missing."
        )


def _schema(
    inputs: Inputs, data: Dataset, keywords: DataKeywords, time: pd.Series | None
) -> Schema:
    frame, term = inputs.frame, inputs.term
    roles: dict[str, str | bool] = {}
    role_columns = []
    for name, given in keywords.roles.items():
        if given is not None:
            roles[name] = given if isinstance(given, str | bool) else True
        if isinstance(given, str) and (describe := ROLES[name].describe):
            role_columns.append(describe(frame[given]))
    return Schema(
        formula=inputs.formula.text,
        columns=data.columns,
        table_names=tuple(frame.columns.tolist()),
        term=term,
        outcome=data.outcome,
        outcome_columns=describe_columns(frame[[name for name in term.sources if name in frame]]),
        roles=roles,
        reading={**frame.attrs.get(READING, {}), "sizes": _usual_sizes(data)},
        time_scale=None if time is None else _time_scale(time),
        role_columns=tuple(column for column in role_columns if column.is_numeric),
    )


def _time_scale(time: pd.Series) -> tuple[float, float] | None:
    column = time_column(time)
    times = np.unique(encode_column(time, column))
    if column.is_category or len(times) < 2:
        return None
    return float(times[-1]), float(np.median(np.diff(times)))


def _usual_sizes(data: Dataset) -> dict[str, float]:
    """To the nearest power of ten, which is enough to tell 1.234 from 1,234 in a one-row file."""
    if data.is_sparse:
        return {}
    top = np.abs(data.x[:_GLANCE])
    known = top > 0
    top[~known] = 1
    powers = np.log10(top, out=top).sum(axis=0) / known.sum(axis=0).clip(1)
    return dict(zip(data.names, (10 ** powers.round().clip(-300, 300)).tolist(), strict=True))


def with_rare_labels_pooled(training: TrainingData, worded: Collection[str] = ()) -> TrainingData:
    """Each category's labels with too few rows become one level. The outcome plays no part.

    The categories that are named as `worded` keep those labels for the steps that read words.
    """
    if worded:
        columns = tuple(replace(c, worded=c.name in worded) for c in training.data.columns)
        training = replace(training, data=replace(training.data, columns=columns))
    data, schema = training.data, replace(training.schema, pools_rare_labels=True)
    pooled = {
        at: made
        for at, column in enumerate(data.columns)
        if column.is_category and (made := _pooled(column, data.label_counts(at), schema.formula))
    }
    if not pooled:
        columns = tuple(column.without_rows() for column in data.columns)
        return replace(training, schema=replace(schema, columns=columns) if worded else schema)
    names = listing(column.name for column in pooled.values())
    note = (
        f"Labels with under {LEAST_ROWS} rows are pooled, so that the model holds none, in {names}."
    )
    if read := [column.name for column in pooled.values() if column.worded]:
        note += f" In {listing(read)}, a rare or new label is predicted from its words."
    weightless = training.with_weightless
    if weightless is not None:
        weightless = weightless[0].recoded(pooled), weightless[1]
    data, notes = data.recoded(pooled), [*training.notes, Note.remark(note)]
    schema = replace(schema, columns=tuple(column.without_rows() for column in data.columns))
    return replace(training, data=data, schema=schema, notes=notes, with_weightless=weightless)


def _pooled(column: Column, counts: Ints, formula: str) -> Column | None:
    """A label that the formula quotes stays, since a term needs it."""
    kept = [
        level
        for level, n_rows in zip(column.levels, counts.tolist(), strict=True)
        if n_rows >= LEAST_ROWS or f"'{level}'" in formula or f'"{level}"' in formula
    ]
    if len(kept) == len(column.levels):
        return None
    levels = (*(each for each in kept if each != RARE), RARE)
    rare = sorted(set(column.levels) - set(levels)) if column.worded else ()
    return replace(column, levels=levels, other_labels=tuple(rare), ordered=False)

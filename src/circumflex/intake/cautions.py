"""What the printout says about the training table: how it was read, and suspect predictors.

A suspect predictor would make a score look better than it is. A glance at some rows clears nearly
every column at once. The others are judged one by one.
"""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pandas as pd

from circumflex.core.arrays import (
    Array,
    Bools,
    Floats,
    Ints,
    blocks,
    dense_ranks,
    middle_ranks,
    narrowed,
)
from circumflex.core.dataset import Dataset
from circumflex.core.errors import count, keyword, listing
from circumflex.core.notes import Note
from circumflex.intake.inputs import Inputs
from circumflex.outcomes.kaplan_meier import follow_up
from circumflex.resampling.copies import first_rows
from circumflex.resampling.schemes import time_column
from circumflex.resampling.splits import Resamples
from circumflex.tables.frames import SparseTable, names_of_kind
from circumflex.tables.text import look_like_numbers

_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_EXACT_IN_A_FLOAT = 2**53
_MOST_KINDS_OF_END = 10

_FEWEST_ROWS = 12
_GLANCE, _CELLS_GLANCED_AT, _MOST_ROWS = 200, 100_000, 20_000
_CELLS_AT_ONCE = 30_000
#: Three standard errors of the roughness in a glance.
_DOUBT_OF_A_GLANCE = 0.2
_MOST_SUSPECTS = 50
_NEARLY_ONE = 0.9999
#: Where all rows correlate so closely, an evenly spread sample of this size cannot fall so low.
_FOLLOWED, _FAR_FROM_ONE = 1000, 0.99
#: The share of the outcome that a predictor may leave open, and still be said to settle it.
_SLACK = 0.02
#: How often a table of noise may get a caution.
_BY_CHANCE = 1e-3
_MANY_LEVELS = 8

_UNLESS_KNOWN = "The scores are too good unless it will be known when you predict."
_LEAVE_OUT = "If not, leave it out."
#: The doubt and the advice for each kind of suspect predictor.
_SENTENCES = {
    "copy": (f"A copy or a monotone function of the outcome: {{}}. {_UNLESS_KNOWN}", ""),
    "cut": (f"A cut in one predictor settles the outcome: {{}}. {_UNLESS_KNOWN}", _LEAVE_OUT),
    "levels": (
        f"The levels of one predictor settle the outcome: {{}}. {_UNLESS_KNOWN}",
        _LEAVE_OUT,
    ),
    "missing": (
        f"Whether one predictor is missing settles the outcome: {{}}. {_UNLESS_KNOWN}",
        _LEAVE_OUT,
    ),
    "groups": (
        "The outcome is constant within each level of {}, so a model can look it up.",
        "If new rows will have new levels, give {}. If it is not known when you predict, leave "
        "it out.",
    ),
}


def on_rows_left_out(answered: Bools, kept: Bools) -> list[Note]:
    causes = {"no outcome": ~answered, "a weight of zero": answered & ~kept}
    return [
        Note.remark(f"Left out for having {cause}: {count(int(rows.sum()), 'row')}.")
        for cause, rows in causes.items()
        if rows.any()
    ]


def on_columns(inputs: Inputs, frame: pd.DataFrame, data: Dataset) -> list[Note]:
    """`frame` holds the rows of `data`."""
    if isinstance(frame, SparseTable):
        return []
    of_objects = names_of_kind(frame, "OU")
    worded = [column for column in data.columns if column.name in of_objects]
    typed = (column for column in worded if column.kind in ("number", "date"))
    texts = [column for column in typed if isinstance(_first_cell(frame[column.name]), str)]
    unique = [name for name in inputs.identifiers if frame[name].dropna().is_unique]
    found = {
        "Left out as a row identifier (text that differs in every row): {}.": unique,
        "Left out as a row identifier (text that differs in nearly every row): {}.": [
            name for name in inputs.identifiers if name not in unique
        ],
        "Read as numbers, though held as text: {}.": [c.name for c in texts if c.kind == "number"],
        "Read as dates, though held as text: {}.": [c.name for c in texts if c.kind == "date"],
        "Used as a category, though its text looks like numbers: {}. If they are amounts, convert "
        "them with pandas.to_numeric.": [
            column.name
            for column in worded
            if column.held_as == "text" and look_like_numbers(column.levels)
        ],
        "Whole numbers too large to tell apart as amounts: {}. If they are labels, write "
        "factor() around the name; otherwise subtract the smallest.": [
            column.name
            for at, column in enumerate(data.columns)
            if column.held_as == "integer" and _merges(data.x[:, at], frame, column.name)
        ],
    }
    return [Note.remark(text.format(listing(names))) for text, names in found.items() if names]


def on_competing_events(inputs: Inputs, frame: pd.DataFrame, data: Dataset) -> list[Note]:
    """Where the formula picks one kind of event from a column that has several."""
    if inputs.term.node.kind != "Surv":
        return []
    event = inputs.term.node.arguments[-1]
    if event.kind == "column" or len(event.sources) != 1:
        return []
    (name,) = event.sources
    others = frame[name][follow_up(data.y).status == 0].value_counts()
    if not 1 < np.count_nonzero(others) <= _MOST_KINDS_OF_END:
        return []
    censored = listing(others.index[others > 0])
    text = (
        f"These values of '{name}' all count as censored: {censored}. If "
        "some are competing events, which rule out this one, the hazard ratios are cause-specific "
        "and the predicted risks are too high: they are those of a world without the other events. "
        f"For the true risks, write '{name}' alone in Surv(), and name the event in "
        f"{keyword('positive')}."
    )
    doubt = (
        f"Rows whose '{name}' is one of {censored} count as if the event could still come. If "
        "some of those rule it out, the predicted risks are too high."
    )
    return [Note("data", text, doubt=doubt)]


def on_time(
    inputs: Inputs, name: str | None, time: pd.Series | None, resamples: Resamples, data: Dataset
) -> list[Note]:
    """What `time=` did; or, without it, which dates might have called for it."""
    if time is None:
        return _on_unused_dates(inputs, resamples, data)
    sentence = f"{keyword('time', name or None)} orders the rows"
    if len(resamples):
        sentence += ", so each resample is tested on later rows than it trained on"
    sentence += ". That column is also a predictor." if name in data.names else "."
    has_two_values = not data.outcome.parts and len(pd.unique(data.y)) == 2
    if has_two_values and time_column(time).kind == "number":
        sentence += (
            f" If it is the time until the event, leave out {keyword('time')} and write "
            f"'Surv({name or 'time'}, {data.outcome.name}) ~ .' instead."
        )
    return [Note.remark(sentence)]


def on_predictors(
    data: Dataset, copies: Ints | None = None, time_name: str | None = None
) -> list[Note]:
    """A sentence about each kind of suspect predictor. Rows that are `copies` count once."""
    if len(data) < _FEWEST_ROWS or not data.n_columns:
        return []
    names = np.array(data.names, dtype=object)
    counters = row_counters(data) & (names != time_name)
    troubles = giveaways(data if copies is None else data.part(first_rows(copies)))
    troubles.pop(time_name or "", None)
    named = defaultdict(list)
    for name in filter(troubles.__contains__, data.names):
        named[troubles[name]].append(name)
    found = [
        Note.caution(
            doubt.format(listing(named[trouble])),
            advice.format(keyword("groups", named[trouble][0])),
        )
        for trouble, (doubt, advice) in _SENTENCES.items()
        if trouble in named
    ]
    if counters.any():
        counting = listing(names[counters])
        found.append(
            Note.caution(f"Looks like a row counter, and is used as a predictor: {counting}.")
        )
    return found


def giveaways(data: Dataset) -> dict[str, str]:
    """Each predictor that settles the outcome, with how: "copy", "cut", "groups" and so on."""
    troubles: dict[str, str] = {}
    for truth in _outcome_columns(data):
        troubles = dict(_settling(data, truth)) | troubles
    return troubles


def row_counters(data: Dataset) -> Bools:
    """The columns of whole numbers that rise in every row, or that number the rows off."""
    if data.is_sparse or len(data) < _FEWEST_ROWS:
        return np.zeros(data.n_columns, dtype=bool)
    top = data.x[:_GLANCE]
    plain = np.array([column.kind == "number" for column in data.columns], dtype=bool)
    suspects: Bools = plain & (top == np.round(top)).all(axis=0)
    suspects[suspects] = (np.diff(np.sort(top[:, suspects], axis=0), axis=0) > 0).all(axis=0)
    for position in np.flatnonzero(suspects):
        values = data.x[:, position]
        rises = (np.diff(values) > 0).all() and np.median(np.diff(values)) == 1
        suspects[position] = rises or (np.diff(np.sort(values)) == 1).all()
    return suspects


def _on_unused_dates(inputs: Inputs, resamples: Resamples, data: Dataset) -> list[Note]:
    frame = inputs.frame
    if isinstance(frame, SparseTable) or not len(resamples) or resamples.goes_forward:
        return []
    dates = names_of_kind(frame, "M") | {c.name for c in data.columns if c.kind == "date"}
    dates |= {c.name for c in data.columns if c.levels and _spell_dates(c.levels[:5])}
    dates |= {name for name in inputs.identifiers if _spell_dates((_first_cell(frame[name]),))}
    dates -= set(inputs.term.sources)
    names = [name for name in frame.columns.tolist() if name in dates and frame[name].nunique() > 1]
    if not names:
        return []
    text = (
        f"The table has dates, in {listing(names, 3)}, and the resamples mix earlier and later "
        f"rows. If the model will predict later rows, give {keyword('time', names[0])}, or the "
        "scores may be too good."
    )
    doubt = (
        f"The table has dates, in {listing(names, 3)}, and the tests mixed earlier and later rows. "
        "On later rows, the model may do worse than its scores say."
    )
    return [Note("data", text, doubt=doubt)]


def _spell_dates(labels: tuple[object, ...]) -> bool:
    return bool(labels) and all(_ISO_DATE.match(str(label)) for label in labels)


def _first_cell(values: pd.Series) -> object:
    return values.iloc[int(values.notna().argmax())]


def _merges(numbers: np.ndarray, frame: pd.DataFrame, name: str) -> bool:
    if not (np.abs(numbers[:100]) >= _EXACT_IN_A_FLOAT).any():
        return False
    return bool(frame[name].nunique() > pd.Series(numbers).nunique())


def _outcome_columns(data: Dataset) -> list[Array]:
    """The outcome as single columns, each of codes or of floats."""
    parts = [data.outcome.strata(data.y), *data.y.T[: len(data.outcome.parts)]]
    varied = [part for part in parts if np.ptp(part) > 0]
    two_valued = [((part == part.min()) | (part == part.max())).all() for part in varied]
    return [
        (part > part.min()).astype(np.int64) if two else part
        for part, two in zip(varied, two_valued, strict=True)
    ]


def _settling(data: Dataset, truth: Array) -> Iterator[tuple[str, str]]:
    """The name and the trouble of each predictor that settles the `truth`."""
    n_columns, rows = data.n_columns, _sample(truth, _MOST_ROWS)
    if data.is_sparse:
        data = data.select(_closest(data, truth)).take(rows).dense()
        truth, rows = truth[rows], np.arange(len(rows))
    codes = dense_ranks(truth[rows])
    truth = middle_ranks(codes) if truth.dtype.kind == "f" else codes
    some = _sample(truth, max(_GLANCE, _CELLS_GLANCED_AT // data.n_columns))
    whole, places = data.origin or (data, np.arange(len(data)))
    glance = whole.x.take(places[rows[some]], axis=0)
    suspects = np.union1d(_suspects(glance, truth[some]), _missing_in_runs(glance, truth[some]))
    if not len(suspects):
        return
    order = np.argsort(narrowed(codes), kind="stable")
    truth, rows = truth[order], rows[order]
    for at in suspects.tolist():
        column, x = data.columns[at], whole.x[places[rows], at]
        trouble = _trouble(x, truth, not column.is_numeric, n_columns)
        if trouble == "groups" and data.kept_whole is not None:
            # It is mended if no level spans two groups.
            spans = pd.Series(data.kept_whole[rows]).groupby(x).nunique() > 1
            trouble = trouble if spans.any() else None
        if trouble is not None:
            yield column.name, trouble


def _sample(truth: Array, n_rows: int) -> Ints:
    """About so many rows, in random order, with a rare class in full."""
    rng = np.random.default_rng(0)
    if len(truth) <= n_rows or truth.dtype.kind == "f":
        return rng.choice(len(truth), min(n_rows, len(truth)), replace=False)
    sizes = np.bincount(truth)
    chances = n_rows / np.count_nonzero(sizes) / sizes.clip(1)
    return rng.permutation(np.flatnonzero(rng.random(len(truth)) < chances[truth]))


def _closest(data: Dataset, truth: Array) -> Ints:
    """The columns of a sparse matrix that go most closely with the outcome."""
    centred = _ranks(truth) - 0.5
    sizes = np.sqrt((data.x * data.x).sum(axis=0)).clip(1e-300)
    return np.sort(np.argsort(-np.nan_to_num(np.abs(centred @ data.x) / sizes))[:_MOST_SUSPECTS])


def _suspects(x: Floats, truth: Array) -> Ints:
    """The columns along which, or within whose ties, the outcome barely moves."""
    bar, columns = 0.7 if truth.dtype.kind == "f" else 0.35, np.arange(x.shape[1])
    if len(x) > 2 * _GLANCE:
        # The other rows are there to bring ties to the columns that have few.
        some = _sample(truth, _GLANCE)
        roughness, n_tied = _roughness(x[some], columns, truth[some])
        columns = columns[(roughness < bar + _DOUBT_OF_A_GLANCE) | (n_tied < len(some) / 2)]
    roughness, _ = _roughness(x, columns, truth)
    smoothest = np.argsort(roughness, kind="stable")[:_MOST_SUSPECTS]
    return np.asarray(columns[smoothest[roughness[smoothest] < bar]])


def _roughness(x: Floats, columns: Ints, truth: Array) -> tuple[Floats, Ints]:
    """How far the outcome moves between neighbours, where 1 is as at random; and how many tie."""

    def steps(values: Array) -> Array:
        moves = np.diff(values)
        return np.asarray(np.abs(moves) if truth.dtype.kind == "f" else moves != 0)

    roughness, n_tied = np.empty(len(columns)), np.empty(len(columns), np.int64)
    for some in blocks(len(columns), len(x), _CELLS_AT_ONCE):
        lines = np.ascontiguousarray(x.T[columns[some]])
        moves, tied = steps(truth[np.argsort(lines)]), np.diff(np.sort(lines)) == 0
        n_tied[some] = n_pairs = tied.sum(axis=1)
        within = np.where(n_pairs >= 3, (moves * tied).sum(axis=1) / n_pairs.clip(1), np.inf)
        roughness[some] = np.minimum(moves.mean(axis=1), 3 * within)
    return roughness / max(steps(truth).mean(), 1e-9), n_tied


def _missing_in_runs(x: Floats, truth: Array) -> Ints:
    """The columns whose missing values come in long runs among rows sorted by the outcome."""
    missing = np.isnan(x)
    if not missing.any():
        return np.empty(0, np.int64)
    missing = missing[np.argsort(truth, kind="stable")]
    n_fewer = np.minimum(missing.sum(axis=0), (~missing).sum(axis=0))
    return np.flatnonzero(np.diff(missing, axis=0).sum(axis=0) < n_fewer / 2)[:_MOST_SUSPECTS]


def _trouble(x: Floats, truth: Array, labels: bool, n_columns: int) -> str | None:
    """The rows come in the order of the `truth`."""
    missing, classes = np.isnan(x), truth.dtype.kind != "f"
    if missing.any() and not missing.all():
        settles = _constant_within if classes else _cut
        if settles(truth, missing.astype(np.int64), n_columns):
            return "missing"
    x, truth = x[~missing], truth[~missing]
    if len(x) < _FEWEST_ROWS or np.ptp(x) == 0 or np.ptp(truth) == 0:
        return None
    are_levels = labels or (x == np.round(x)).all()
    if not (classes or are_levels or _may_follow(x, truth)):
        return None
    levels = dense_ranks(x)
    if _follows(levels, truth, labels):
        return "copy"
    if classes and not labels and _cut(x, truth, n_columns):
        return "cut"
    if are_levels and _constant_within(levels, truth, n_columns):
        return "groups" if levels.max() + 1 >= _MANY_LEVELS else "levels"
    return None


def _may_follow(x: Floats, truth: Floats) -> bool:
    """False where some of the rows show that the two are no monotone functions of each other."""
    every = slice(None, None, max(len(x) // _FOLLOWED, 1))
    steps = np.diff(x[every])
    if (steps >= 0).all() or (steps <= 0).all() or np.ptp(truth[every]) == 0:
        return True
    return bool(abs(np.corrcoef(_ranks(x[every]), truth[every])[0, 1]) >= _FAR_FROM_ONE)


def _follows(levels: Ints, truth: Array, labels: bool) -> bool:
    """Whether the predictor is a function of the classes, or a monotone one of the number."""
    # One odd row is a function of the outcome whenever it has the extreme one.
    if len(levels) - np.bincount(levels).max() < 3:
        return False
    steps, tied = np.diff(levels), np.diff(truth) == 0
    if truth.dtype.kind != "f":
        return not steps[tied].any()
    if labels:
        # Bands of the outcome, under any names, come in unbroken runs when it is sorted.
        n_runs = np.count_nonzero(steps) + 1
        return bool(not steps[tied].any() and n_runs == levels.max() + 1 <= _MANY_LEVELS)
    if not steps[tied].any() and ((steps >= 0).all() or (steps <= 0).all()):
        return True
    return bool(abs(np.corrcoef(middle_ranks(levels), truth)[0, 1]) >= _NEARLY_ONE)


def _cut(x: Floats, classes: Ints, n_columns: int) -> bool:
    """Whether the classes lie one after another along `x`."""
    classes = dense_ranks(classes)
    sizes = np.bincount(classes)
    places = np.argsort(np.argsort(np.bincount(classes, _ranks(x)) / sizes))[classes]
    # Rows that tie in x count against the cut.
    n_misplaced = int((places[np.lexsort((-places, x))] != np.sort(places)).sum())
    log_orders = math.lgamma(len(x) + 1) - sum(math.lgamma(size + 1) for size in sizes)
    unlikely = log_orders - math.lgamma(len(sizes) + 1) > math.log(n_columns / _BY_CHANCE)
    return unlikely and n_misplaced <= 2 * _SLACK * (len(x) - sizes.max())


def _constant_within(levels: Ints, truth: Array, n_columns: int) -> bool:
    """Whether rows of one level nearly always have the same outcome, as others do not."""
    values = dense_ranks(truth)
    cells, sizes = np.unique(levels * (values.max() + 1) + values, return_counts=True)
    commonest = np.zeros(levels.max() + 1, np.int64)
    np.maximum.at(commonest, cells // (values.max() + 1), sizes)
    n_repeats = len(levels) - np.count_nonzero(commonest)
    # So many of the repeats would differ from their level's commonest outcome by chance.
    expected = n_repeats * (1 - np.bincount(values).max() / len(values))
    unlikely = expected > math.log(n_columns / _BY_CHANCE) and n_repeats >= len(levels) / 5
    return bool(unlikely and len(levels) - commonest.sum() <= 2 * _SLACK * expected)


def _ranks(values: Array) -> Floats:
    """From 0 to 1, with missing values last."""
    return middle_ranks(dense_ranks(values))

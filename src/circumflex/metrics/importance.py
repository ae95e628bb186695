"""How much each predictor matters: judged alone, by a model's own measure, or by shuffling it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
import scipy

from circumflex.core.arrays import Floats, Ints, blocks
from circumflex.core.dataset import Column, Dataset
from circumflex.core.errors import CircumflexError
from circumflex.core.model import Model, Prediction
from circumflex.core.running import stop_if_cancelled
from circumflex.metrics.inputs import holds_numbers, read_classes
from circumflex.metrics.metric import named_metric, score_all
from circumflex.metrics.predicted_rows import PredictedRows
from circumflex.outcomes.positive import choose_positive
from circumflex.tables.encoding import encode
from circumflex.tables.frames import aligned, as_frame

_RANK_TOLERANCE = 1e-7

_ROUNDING = 1e-12
_CELLS_AT_ONCE = 2_000_000


def col_auc(x: Any, y: Any, *, positive: Any = None) -> pd.Series | pd.DataFrame:
    """The AUC of each numeric column as a score for `positive`. It is never flipped.

    With three or more classes there is a column for each pair, whose first class is the event.
    `y` may name a column of `x`.

    >>> import circumflex as cx
    >>> cx.col_auc(cx.load_dataset("sonar"), "Class")[["V11", "V36"]].round(3).to_dict()
    {'V11': 0.781, 'V36': 0.335}
    """
    data, outcome = _read(x, y)
    data = data.select([at for at, c in enumerate(data.columns) if c.ordered or not c.levels])
    classes, codes = _classes(outcome)
    event = choose_positive(classes, positive, outcome)
    if len(classes) == 2:
        names = pd.Index(data.names, name=f"for '{classes[event]}'")
        return pd.Series(_areas(data.x, codes, event, 1 - event), names, name="AUC")
    pairs = combinations(range(len(classes)), 2)
    areas = {f"{classes[a]} vs. {classes[b]}": _areas(data.x, codes, a, b) for a, b in pairs}
    return pd.DataFrame(areas, data.names)


def filter_var_imp(x: Any, y: Any) -> pd.Series:
    """Each predictor's importance, judged alone. `y` may name a column of `x`.

    For classes it is the AUC in whichever direction is larger, for the pair of classes that the
    predictor parts best. For a number it is the size of the t statistic of a straight line.
    A category counts by its most telling level.

    >>> import circumflex as cx
    >>> cx.filter_var_imp(cx.load_dataset("mtcars"), "mpg").idxmax()
    'wt'
    """
    data, outcome = _read(x, y)
    numbers = holds_numbers(outcome) and outcome.nunique() > 2
    numbers = numbers and not isinstance(outcome.dtype, pd.CategoricalDtype)
    target = outcome.to_numpy(np.float64) if numbers else _classes(outcome)[1]

    def measure(columns: Floats) -> Floats:
        if numbers:
            return _t_statistics(columns, target)
        pairs = combinations(range(int(target.max()) + 1), 2)
        return np.asarray(
            np.fmax.reduce([0.5 + np.abs(_areas(columns, target, *p) - 0.5) for p in pairs])
        )

    scores = measure(data.x)
    for at, column in enumerate(data.columns):
        if column.levels and not column.ordered:
            codes = data.x[:, [at]]
            levels = np.where(np.isnan(codes), np.nan, codes == np.arange(len(column.levels)))
            scores[at] = np.fmax.reduce(measure(levels))
    return pd.Series(scores, data.names, name="importance")


def marginal_evidence(data: Dataset) -> dict[str, float]:
    """Minus the log of the p value of each predictor's own regression, which allows for its levels.

    It screens a table that is too wide to fit at once (Fan and Lv 2008), by the F test of an
    analysis of variance, or of Pillai's trace for a category beside many classes. A missing value
    counts as the column's mean.
    """
    data = data.distinct()[0].dense()
    weights = data.weights_or_ones
    y = scipy.linalg.orth(_centred(data.outcome.targets(data.y), weights), _RANK_TOLERANCE)
    x = _centred(data.x, weights)
    positions, alone = positions_by_source(data.columns), np.square(y.T @ x).sum(axis=0)
    explained, ranks = alone[[own[0] for own in positions.values()]], np.ones(len(positions))
    for at, own in enumerate(positions.values()):
        if len(own) > 1 or data.columns[own[0]].is_category:
            cells = np.hstack([_as_numbers(data, position) for position in own])
            basis = scipy.linalg.orth(_centred(cells, weights), _RANK_TOLERANCE)
            explained[at], ranks[at] = np.square(y.T @ basis).sum(), basis.shape[1]
    fewer, freedom = np.minimum(ranks, y.shape[1]).clip(1), ranks * y.shape[1]
    rest = fewer * (np.count_nonzero(weights) - 1) - freedom
    log_p = scipy.stats.beta.logsf((explained / fewer).clip(0, 1), freedom / 2, rest / 2)
    return dict(zip(positions, np.nan_to_num(-log_p).tolist(), strict=True))


def positions_by_source(columns: Sequence[Column]) -> dict[str, list[int]]:
    """Where the columns are that each of the user's columns went into."""
    positions: dict[str, list[int]] = {}
    for at, column in enumerate(columns):
        for source in column.sources:
            positions.setdefault(source, []).append(at)
    return positions


def own_importance(model: Model, columns: Sequence[Column]) -> dict[str, float] | None:
    """The model's own measure for each source column. None where it has no fair one.

    A model whose measure comes from rows that it did not learn from says so with a true
    `importance_is_held_out`.
    """
    return by_source(model.importance(), columns, model.importance_is_held_out)


def by_source(
    sizes: Floats | None, columns: Sequence[Column], held_out: bool = False
) -> dict[str, float] | None:
    """Sums over each source's columns; an interaction is shared out. None where it cannot be.

    On the training rows, every level or term lets a column of noise seem to explain more. So a
    measure that is not `held_out` serves only where each source has one column and one contrast.
    """
    if sizes is None or len(sizes) != len(columns) or any(column.mixed for column in columns):
        return None
    if not held_out and (
        any(len(own) > 1 for own in positions_by_source(columns).values())
        or any(len(column.levels) > 2 for column in columns)
    ):
        return None
    totals: dict[str, float] = {}
    for size, column in zip(sizes.tolist(), columns, strict=True):
        for source in column.sources:
            totals[source] = totals.get(source, 0.0) + size / len(column.sources)
    return totals


def permutation_losses(
    predict: Callable[[Dataset], Prediction],
    test: Dataset,
    sources: Sequence[str],
    rng: np.random.Generator,
) -> tuple[Floats, str]:
    """How much worse the score gets when each source's columns are shuffled, and its name."""
    n, unshuffled = len(test), predict(test.without_outcome())
    # A smooth score, because accuracy on a few rows hardly moves.
    metric = named_metric(test.outcome.smooth_metric(unshuffled))

    def scores(prediction: Prediction) -> Floats:
        return score_all([metric], PredictedRows(test.outcome, test.y, prediction, test.weights))[
            :, 0
        ]

    positions = {source: list[int]() for source in sources} | positions_by_source(test.columns)
    shuffled, losses = test.x[rng.permutation(n)], []
    for part in blocks(len(sources), test.x.size, _CELLS_AT_ONCE):
        stop_if_cancelled()
        some = sources[part]
        copies = replace(test.without_outcome().take(np.tile(np.arange(n), len(some))), rows=None)
        for block, source in zip(copies.x.reshape(len(some), n, -1), some, strict=True):
            block[:, positions[source]] = shuffled[:, positions[source]]
        losses.append(scores(predict(copies)[np.arange(len(copies)).reshape(len(some), n)]))
    usual = scores(unshuffled[np.newaxis])
    change = np.concatenate([np.empty(0), *losses]) - usual
    # Sums over one table and over many round differently. An unused column must not rank by that.
    change[np.abs(change) < _ROUNDING * np.abs(usual)] = 0
    return (-change if metric.maximize else change), metric.name


def _read(x: Any, y: Any) -> tuple[Dataset, pd.Series]:
    frame = as_frame(x, "x")
    if isinstance(y, str) and y in frame:
        frame, y = frame.drop(columns=y), frame[y]
    outcome = aligned(y, "y", frame, isinstance(x, pd.DataFrame))
    if outcome.isna().any() or frame.empty:
        raise CircumflexError("Every row needs an outcome and some predictors. Leave out the rest.")
    return encode(frame), outcome


def _classes(outcome: pd.Series) -> tuple[list[Any], Ints]:
    classes, codes = read_classes(outcome, "y")
    if len(classes) < 2:
        raise CircumflexError("y has one class only. Give rows of two or more.")
    return classes, codes


def _areas(x: Floats, codes: Any, event: int, other: int) -> Floats:
    """Mann and Whitney's statistic, over the rows that know each column."""
    chosen = (codes == event) | (codes == other)
    ranks = pd.DataFrame(x[chosen]).rank().to_numpy()
    events = codes[chosen] == event
    n_events, n_others = ((~np.isnan(ranks[side])).sum(axis=0) for side in (events, ~events))
    wins = np.nansum(ranks[events], axis=0) - n_events * (n_events + 1) / 2
    return np.asarray(wins / np.where(n_events * n_others > 0, n_events * n_others, np.nan))


def _t_statistics(x: Floats, y: Any) -> Floats:
    with np.errstate(all="ignore"):
        r = np.nan_to_num(pd.DataFrame(x).corrwith(pd.Series(y)).to_numpy())
        return np.asarray(np.abs(r) * np.sqrt(((~np.isnan(x)).sum(axis=0) - 2) / (1 - r**2)))


def _as_numbers(data: Dataset, position: int) -> Floats:
    values = data.x[:, position, None]
    return (values == np.unique(values)) * 1.0 if data.columns[position].is_category else values


def _centred(cells: Floats, weights: Floats) -> Floats:
    """Weighted columns of mean 0 and length 1; or all 0, where one is constant but for rounding."""
    known = ~np.isnan(cells)
    means = weights @ np.where(known, cells, 0) / (weights @ known).clip(1e-300)
    centred = np.where(known, cells - means, 0) * np.sqrt(weights)[:, None]
    lengths = np.linalg.norm(centred, axis=0)
    varies = lengths > 1e-12 * np.abs(means) * np.sqrt(weights.sum())
    return np.asarray(centred / np.where(varies, lengths, np.inf))

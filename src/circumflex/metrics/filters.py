"""How much each predictor says about the outcome on its own, with no model."""

from __future__ import annotations

from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from circumflex.core.arrays import Floats, Ints
from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError
from circumflex.metrics.inputs import holds_numbers, read_classes
from circumflex.metrics.permutation import positions_by_source
from circumflex.outcomes.positive import choose_positive
from circumflex.tables.encoding import encode
from circumflex.tables.frames import aligned, as_frame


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


_RANK_TOLERANCE = 1e-7


def marginal_evidence(data: Dataset) -> dict[str, float]:
    """Minus the log of the p value of each predictor's own regression, which allows for its levels.

    That is the F test of an analysis of variance, or of Pillai's trace for a category beside many
    classes. A gap counts as the column's mean.
    """
    from scipy import linalg, stats

    data = data.distinct()[0].dense()
    weights = data.weights_or_ones
    y = linalg.orth(_centred(data.outcome.targets(data.y), weights), _RANK_TOLERANCE)
    x = _centred(data.x, weights)
    positions, alone = positions_by_source(data.columns), np.square(y.T @ x).sum(axis=0)
    explained, ranks = alone[[own[0] for own in positions.values()]], np.ones(len(positions))
    for at, own in enumerate(positions.values()):
        if len(own) > 1 or data.columns[own[0]].is_category:
            cells = np.hstack([_as_numbers(data, position) for position in own])
            basis = linalg.orth(_centred(cells, weights), _RANK_TOLERANCE)
            explained[at], ranks[at] = np.square(y.T @ basis).sum(), basis.shape[1]
    fewer, freedom = np.minimum(ranks, y.shape[1]).clip(1), ranks * y.shape[1]
    rest = fewer * (np.count_nonzero(weights) - 1) - freedom
    log_p = stats.beta.logsf((explained / fewer).clip(0, 1), freedom / 2, rest / 2)
    return dict(zip(positions, np.nan_to_num(-log_p).tolist(), strict=True))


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

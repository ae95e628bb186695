"""How far new rows have moved from the summaries of the training columns and predictions."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
import scipy

from circumflex.analysis.summaries import (
    ColumnSummary,
    PredictionSummary,
    WordSummary,
    familiar_shares,
)
from circumflex.core.arrays import Array, Floats
from circumflex.core.dataset import Column
from circumflex.core.outcome import Outcome
from circumflex.core.privacy import LEAST_ROWS
from circumflex.pipeline.predictor import Predicted
from circumflex.preprocess.terms import words_by_row
from circumflex.tables.encoding import decode_column

#: The least share of the rows that must have moved; and the same for what is new, or has doubled.
LEAST_MOVE, LEAST_NEW = 0.1, 0.03
#: The chance of any false alarm about distributions, and of each about missing values or levels.
_TABLE_RISK, _NEW_RISK = 0.02, 0.003
#: A value is far out that lies this share of the training range's width beyond it.
_FAR = 0.25
_USUAL_BAND = 0.06
_LEAST_EXPECTED = 5
_N_SHUFFLES, _N_SPREAD = 200, 10_000

#: A count of rows, and the number that it is out of.
Part = tuple[float, int]


@dataclass(frozen=True)
class Change:
    """`size` is a share of the rows. It counts where it is both large and more than chance.

    `p_value` is that of the `test`, which a trifling change may not have been put to.
    """

    size: float
    counts: bool
    words: str
    test: str = ""
    p_value: float = math.nan


@dataclass(frozen=True, eq=False)
class ColumnDrift:
    """A column's `values` in new rows, beside its `summary` in training."""

    column: Column
    summary: ColumnSummary
    values: Floats
    changes: list[Change]

    def means(self) -> Floats:
        """Of a number, before and after. NaN where too few rows have one."""
        is_hidden = self.summary.n_known < LEAST_ROWS
        before = np.empty(0) if is_hidden else self.summary.spread(self.column, _N_SPREAD)
        known = (each[~np.isnan(each)] for each in (before, self.values))
        return np.array([each.mean() if len(each) >= LEAST_ROWS else np.nan for each in known])

    def shares(self) -> Floats:
        """(before or after, place): the shares of the rows, by `ColumnSummary.places`."""
        summary = self.summary
        before = [*summary.counts, summary.n_known - summary.counts.sum(), summary.n_missing]
        after = np.bincount(summary.places(self.values, self.column), minlength=len(before))
        return np.array([np.array(before) / summary.n_rows, after / len(self.values)])


def overall(found: list[Change]) -> Change:
    """The largest change that counts, with the words of all that do; or else the largest."""
    found = sorted(found, key=lambda change: -change.size)
    counted = [change for change in found if change.counts]
    return replace((counted or found)[0], words="; ".join(each.words for each in counted))


def changes(summary: ColumnSummary, values: Floats, column: Column, n_columns: int) -> list[Change]:
    """Each way in which `values` might differ from the column in training."""
    known, risk = values[~np.isnan(values)], _TABLE_RISK / n_columns
    missing = (summary.n_missing, summary.n_rows), (len(values) - len(known), len(values))
    had_missing = summary.n_missing > LEAST_NEW * summary.n_rows
    bars = (LEAST_MOVE, risk) if had_missing else (LEAST_NEW, _NEW_RISK)
    found = [_share_change(*missing, *bars, "missing values in")]
    if not len(known) or not summary.n_known:
        return found
    if column.kind == "text":
        return found + (
            _text(summary.words, summary.n_known, known, column, risk) if summary.words else []
        )
    n_bands = len(summary.counts)
    counts = np.bincount(summary.places(known, column), minlength=n_bands + 1).astype(np.float64)
    counts, n_others = counts[:n_bands], counts[n_bands]
    found.append(_pile(summary, known, column, risk))
    if column.is_category:
        found.append(_new_levels(summary, n_others, len(known)))
        return found + _mix(summary.counts, counts, column, risk)
    if summary.usual is not None:
        before, after = (summary.counts.sum(), summary.n_known), (counts.sum(), len(known))
        what = f"values other than {_spelled(summary.usual, column)} in"
        found.append(_share_change(before, after, _least(before, after), risk, what))
    shift = _shift(summary.counts, counts, risk)
    # The bands hold only the rows without the usual value.
    shift = replace(shift, size=shift.size * counts.sum() / len(known))
    return [*found, _far_out(summary, known, risk), shift]


def prediction_changes(
    summary: PredictionSummary, predicted: Predicted, outcome: Outcome
) -> list[Change]:
    """Fresh rows are predicted as the training rows are by a simple model, and as held-out rows
    are by one that memorises. So a change counts only if it is one from both.
    """
    failed, samples = predicted.failed, summary.spread.counts
    n_before = int(samples[0].sum())
    parts = (0, n_before), (int(failed.sum()), len(failed))
    unpredicted = _share_change(*parts, LEAST_NEW, _NEW_RISK, "no prediction for")
    counts = summary.counted(predicted.prediction[~failed], outcome)
    if summary.of_classes:
        tables = (np.array([before, counts]) for before in samples)
        found = [_common_mix(table, _NEW_RISK, "predicted classes") for table in tables]
    else:
        what = f"probabilities of '{outcome.positive_label}'" if outcome.classes else "predictions"
        found = [_shift(before, counts, _NEW_RISK, what) for before in samples]
    return [min(found, key=lambda change: (change.counts, change.size)), unpredicted]


def _text(
    summary: WordSummary, n_before: int, known: Floats, column: Column, risk: float
) -> list[Change]:
    """The texts' lengths, how many of their words are common ones, and each word's use.

    The three share the `risk`.
    """
    risk /= 3
    matrix, words = words_by_row(known, column)
    lengths = summary.lengths.counted(matrix.sum(axis=1))
    familiar = summary.familiar.counted(familiar_shares(matrix, np.isin(words, summary.words)))
    now = dict(zip(words.tolist(), np.bincount(matrix.indices).tolist(), strict=True))
    then = dict(zip(summary.words, summary.counts.tolist(), strict=True))
    # A word that was not kept can only be seen to rise. One that few rows have could point to them.
    bound = max(summary.most_other * len(known) / n_before, LEAST_ROWS - 1)
    tried = [*then, *(word for word, n in now.items() if word not in then and n > bound)]
    uses = []
    for word in tried:
        parts = (then.get(word, summary.most_other), n_before), (now.get(word, 0), len(known))
        what, against = f"the word '{word}' in", "" if word in then else "at most"
        uses.append(_share_change(*parts, _least(*parts), risk / len(tried), what, against))
    return [
        _shift(summary.lengths.counts[0], lengths, risk, "the texts' lengths"),
        _shift(summary.familiar.counts[0], familiar, risk, "the shares of familiar words"),
        *sorted(uses, key=lambda change: (change.counts, change.size))[-1:],
    ]


def _new_levels(summary: ColumnSummary, n_new: float, n_known: int) -> Change:
    """Levels seen once tell how often another sample would bring a new one (Good 1953)."""
    n_rare, share = int((summary.counts == 1).sum()), n_new / n_known
    words = f"new levels in {share:.0%} of the rows"
    if share <= n_rare / summary.n_known:
        return Change(0.0, False, words)
    change = _share_change((n_rare, summary.n_known), (n_new, n_known), LEAST_NEW, _NEW_RISK, "")
    return replace(change, words=words)


def _pile(summary: ColumnSummary, known: Floats, column: Column, risk: float) -> Change:
    """The value that has gained the most rows, beyond all that its band or level had."""
    values, counts = np.unique(known, return_counts=True)
    places = summary.places(values, column)
    banded = places < len(summary.counts)
    before, after = summary.counts[places[banded]], counts[banded]
    gains = after / len(known) - before / summary.n_known
    doubled = after / len(known) >= 2 * before / summary.n_known
    # A band of the usual size is taken to hold many values, of which this had a small part.
    in_a_band = column.is_numeric & (before / summary.n_known <= _USUAL_BAND)
    gains = np.where(doubled | in_a_band, gains.clip(0), 0)
    if not gains.any():
        return Change(0.0, False, "")
    at = int(gains.argmax())
    # A value that few rows have could point to one of them.
    what = f"{_spelled(values[banded][at], column) if after[at] >= LEAST_ROWS else 'one value'} in"
    parts = (before[at], summary.n_known), (after[at], len(known))
    against = "at most" if column.is_numeric else ""
    # Any of the values might have been the one.
    risk /= min(len(values), len(summary.counts))
    return _share_change(*parts, LEAST_NEW, risk, what, against)


def _far_out(summary: ColumnSummary, known: Floats, risk: float) -> Change:
    ends = [*summary.edges[[0, -1]], *([] if summary.usual is None else [summary.usual])]
    reach = _FAR * (max(ends) - min(ends))
    n_far = int(((known < min(ends) - reach) | (known > max(ends) + reach)).sum())
    change = _share_change((0, summary.n_known), (n_far, len(known)), LEAST_NEW, risk, "")
    words = f"values far outside the training range in {change.size:.0%} of the rows"
    return replace(change, words=words)


def _spelled(value: float, column: Column) -> str:
    (cell,) = decode_column(np.array([value]), column)
    return f"{cell:g}" if column.kind == "number" else f"'{cell}'"


def _least(before: Part, after: Part) -> float:
    """A smaller change counts in a share that has doubled, or halved."""
    low, high = sorted(n / total for n, total in (before, after))
    return LEAST_NEW if high >= 2 * low else LEAST_MOVE


def _share_change(
    before: Part, after: Part, least: float, risk: float, what: str, bound: str = ""
) -> Change:
    """The test is Fisher's."""
    old, new = before[0] / before[1], after[0] / after[1]
    earlier = f"{bound} {old:.0%}" if bound and old else f"{old:.0%}"
    words = f"{what} {new:.0%} of the rows, against {earlier} in training"
    if abs(new - old) <= least:
        return Change(abs(new - old), False, words)
    draws = scipy.stats.hypergeom(before[1] + after[1], int(before[0] + after[0]), after[1])
    tail = draws.sf(after[0] - 1) if new > old else draws.cdf(after[0])
    return Change(abs(new - old), bool(tail < risk), words, "Fisher", float(tail))


def _shift(before: Floats, after: Floats, risk: float, what: str = "values") -> Change:
    """The largest distance between the cumulative shares, with Kolmogorov and Smirnov's bound."""
    if not before.sum() or not after.sum():
        return Change(0.0, False, "")
    lead = np.cumsum(before) / before.sum() - np.cumsum(after) / after.sum()
    size = float(np.abs(lead).max())
    p_value = min(2 * math.exp(-2 * size**2 / (1 / before.sum() + 1 / after.sum())), 1.0)
    words = f"{what} are spread otherwise"
    if lead.max() > 2 * -lead.min():
        words = f"{what} are higher"
    elif -lead.min() > 2 * lead.max():
        words = f"{what} are lower"
    return Change(size, size > LEAST_MOVE and p_value < risk, words, "Kolmogorov-Smirnov", p_value)


def _mix(before: Floats, after: Floats, column: Column, risk: float) -> list[Change]:
    """The mix of the common levels, and that among the rare ones, which pooling would hide."""
    table = np.array([before, after])
    common = table.sum(axis=0) * table.sum(axis=1).min() / table.sum() >= _LEAST_EXPECTED
    rare = ~common
    if column.is_pooled:
        # Small levels escaped the pool by luck, so in new rows they shrink and the pool grows.
        common &= table.sum(axis=0) * before.sum() / table.sum() >= 3 * LEAST_ROWS
        rare = ~common
        common[-1] = rare[-1] = False
    pooled = np.column_stack([table[:, common], table[:, ~common].sum(axis=1)])
    return [_common_mix(pooled, risk), _rare_mix(table[:, rare], int(after.sum()), risk)]


def _common_mix(table: Floats, risk: float, what: str = "levels") -> Change:
    """The share of rows that would have to change level, with a chi-squared test."""
    table = table[:, table.any(axis=0)]
    if not table.any(axis=1).all() or table.shape[1] < 2:
        return Change(0.0, False, "")
    size = _distance(*table)
    p_value = scipy.special.chdtrc(table.shape[1] - 1, _pearson(*table))
    words = f"the mix of {what} has changed"
    return Change(size, bool(size > LEAST_MOVE and p_value < risk), words, "chi-squared", p_value)


def _rare_mix(table: Floats, n_new: int, risk: float) -> Change:
    """Levels of few rows always look moved, so both figures are set against shuffled rows."""
    table = table[:, table.any(axis=0)]
    share = table[1].sum() / max(n_new, 1)
    if table.shape[1] < 2 or share * _distance(*table.clip(1e-9)) <= LEAST_MOVE:
        return Change(0.0, False, "")
    totals, rng = table.sum(axis=0).astype(np.int64), np.random.default_rng(0)
    n_drawn = int(table[1].sum())
    draws = (rng.multivariate_hypergeometric(totals, n_drawn) for _ in range(_N_SHUFFLES))
    distances, statistics = np.transpose(
        [(_distance(totals - each, each), _pearson(totals - each, each)) for each in draws]
    )
    size = max(float(share * (_distance(*table) - distances.mean())), 0.0)
    # The chi-squared that has the shuffles' mean and variance (Satterthwaite 1946).
    scale = max(statistics.var(), 1e-9) / (2 * statistics.mean())
    p_value = scipy.special.chdtrc(statistics.mean() / scale, _pearson(*table) / scale)
    words = "the mix of rare levels has changed"
    return Change(size, bool(size > LEAST_MOVE and p_value < risk), words, "chi-squared", p_value)


def _distance(before: Array, after: Array) -> float:
    return float(np.abs(before / before.sum() - after / after.sum()).sum() / 2)


def _pearson(before: Array, after: Array) -> float:
    table = np.array([before, after])
    fitted = np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum()
    return float(((table - fitted) ** 2 / fitted).sum())

"""The kernel of kNN: one ordering of a row's neighbours, read off at every k."""

import numpy as np

from circumflex.core.arrays import Floats, Ints
from circumflex.learners.compiled import kernel, kernel_with

#: Squared distances this close, as a share of their size, differ by rounding alone.
TIE_TOLERANCE = 1e-7
#: The probability that the winner of a tied vote gains, so that it is the likeliest class.
CASTING_VOTE = 1e-9

_QUERIES_AT_ONCE = 8
_TILE = 1024
_FARTHEST = 1e300

_step = kernel_with(allocates=False, inner=True)


@kernel
def sweep(
    points: Floats,
    targets: Floats,
    copies: Ints,
    precedence: Ints,
    queries: Floats,
    ks: Ints,
    first: int,
    last: int,
    starts: Ints,
    listed: Ints,
    values: Floats,
    shares: Floats,
) -> None:
    """Predict the queries from `first` up to `last`, for each of the ascending `ks`.

    `points` is (columns, training rows). `precedence` ranks the classes, and is empty for
    regression. `values` is (ks, queries); `shares` is (ks, queries, classes), or empty.
    Unless `starts` is empty, it says where each query's shortlist lies in `listed`.
    """
    n_points = points.shape[1]
    block = np.empty((_QUERIES_AT_ONCE, n_points))
    near, spare_distances = np.empty(n_points), np.empty(n_points)
    rows, spare_rows = np.empty(n_points, np.int64), np.empty(n_points + 1, np.int64)
    bucket_ends = np.empty(n_points + 2, np.int64)
    votes, spans = np.empty(len(precedence)), np.empty(len(precedence))
    wanted = min(ks[-1], n_points)
    for start in range(first, last, _QUERIES_AT_ONCE):
        stop = min(start + _QUERIES_AT_ONCE, last)
        if len(starts) == 0:
            _measure(points, queries, start, stop, block)
        for query in range(start, stop):
            distances, found = block[query - start], 0
            if len(starts):
                found = starts[query - first + 1] - starts[query - first]
                for i in range(found):
                    row = spare_rows[i] = listed[starts[query - first] + i]
                    distances[row] = _distance(points, row, queries, query)
                if found == 0:
                    _measure(points, queries, query, query + 1, block[query - start :])
            if found == 0:
                found = _shortlist(distances, wanted, spare_distances, spare_rows)
            fullest = _bucket(distances, spare_rows, found, bucket_ends, near, rows)
            _finish_sort(near, rows, found, fullest)
            if len(precedence):
                _vote(near, rows, found, targets, copies, ks, precedence, votes, spans,
                      query, values, shares)  # fmt: skip
            else:
                _average(near, rows, found, targets, copies, ks, query, values)


@_step
def _distance(points: Floats, row: int, queries: Floats, query: int) -> float:
    """One squared distance, summed in the order of `_measure`."""
    total = pair = 0.0
    for column in range(len(points)):
        across = points[column, row] - queries[query, column]
        pair += across * across
        if column & 1:
            total, pair = total + pair, 0.0
    return total + pair


@_step
def _measure(points: Floats, queries: Floats, start: int, stop: int, block: Floats) -> None:
    """Squared distances, by tiles of points that stay in the cache for several queries."""
    n_columns, n_points = points.shape
    paired = n_columns - n_columns % 2
    for low in range(0, n_points, _TILE):
        high = min(low + _TILE, n_points)
        for query in range(start, stop):
            total = block[query - start, low:high]
            for i in range(len(total)):
                total[i] = 0.0
            for column in range(0, paired, 2):
                left, left_at = points[column, low:high], queries[query, column]
                right, right_at = points[column + 1, low:high], queries[query, column + 1]
                for i in range(len(total)):
                    across, along = left[i] - left_at, right[i] - right_at
                    total[i] += across * across + along * along
            if paired < n_columns:
                left, left_at = points[paired, low:high], queries[query, paired]
                for i in range(len(total)):
                    across = left[i] - left_at
                    total[i] += across * across
            # The sort turns distances into indexes, so NaN and infinity must not reach it.
            for i in range(len(total)):
                total[i] = total[i] if total[i] < _FARTHEST else _FARTHEST


@_step
def _shortlist(distances: Floats, wanted: int, minima: Floats, rows: Ints) -> int:
    """List a superset of the `wanted` nearest rows and those tied with them; give its size.

    Deal the rows into `wanted` hands. Each hand's nearest is a different row, so the farthest
    of those bounds the search, and finding it takes no branch.
    """
    for hand in range(wanted):
        minima[hand] = _FARTHEST
    for low in range(0, len(distances), wanted):
        dealt = distances[low : low + wanted]
        for hand in range(len(dealt)):
            minima[hand] = dealt[hand] if dealt[hand] < minima[hand] else minima[hand]
    bound = 0.0
    for hand in range(wanted):
        bound = max(bound, minima[hand])
    bound *= 1 + TIE_TOLERANCE
    found = 0
    for row in range(len(distances)):
        rows[found] = row
        found += 1 if distances[row] <= bound else 0
    return found


@_step
def _bucket(
    distances: Floats, listed: Ints, found: int, ends: Ints, near: Floats, rows: Ints
) -> int:
    """Nearly sort the listed rows into `near` and `rows`; give the fullest bucket's size."""
    least, most = _FARTHEST, 0.0
    for i in range(found):
        least, most = min(least, distances[listed[i]]), max(most, distances[listed[i]])
    per_unit = (found - 1) / max(most - least, 1 / _FARTHEST * found)
    for bucket in range(found + 1):
        ends[bucket] = 0
    for i in range(found):
        ends[int((distances[listed[i]] - least) * per_unit) + 1] += 1
    fullest = 0
    for bucket in range(found):
        fullest = max(fullest, ends[bucket + 1])
        ends[bucket + 1] += ends[bucket]
    for i in range(found):
        distance = distances[listed[i]]
        bucket = int((distance - least) * per_unit)
        near[ends[bucket]], rows[ends[bucket]] = distance, listed[i]
        ends[bucket] += 1
    return fullest


@_step
def _finish_sort(near: Floats, rows: Ints, found: int, fullest: int) -> None:
    """Shell sort by distance, then row. No row is more than `fullest` places from its own."""
    gap = fullest // 16 + 1
    while gap:
        for i in range(gap, found):
            distance, row, place = near[i], rows[i], i
            while place >= gap and (
                near[place - gap] > distance
                or (near[place - gap] == distance and rows[place - gap] > row)
            ):
                near[place], rows[place] = near[place - gap], rows[place - gap]
                place -= gap
            near[place], rows[place] = distance, row
        gap = (gap + 1) // 3


@_step
def _average(
    near: Floats,
    rows: Ints,
    found: int,
    targets: Floats,
    copies: Ints,
    ks: Ints,
    query: int,
    values: Floats,
) -> None:
    taken, voters, kth, within_kth, total = 0, 0, -1, 0, 0.0
    for position in range(len(ks)):
        while within_kth < ks[position] and kth + 1 < found:
            kth += 1
            within_kth += copies[rows[kth]]
        reach = near[kth] * (1 + TIE_TOLERANCE)
        while taken < found and near[taken] <= reach:
            voters += copies[rows[taken]]
            total += copies[rows[taken]] * targets[rows[taken]]
            taken += 1
        values[position, query] = total / voters


@_step
def _vote(
    near: Floats,
    rows: Ints,
    found: int,
    targets: Floats,
    copies: Ints,
    ks: Ints,
    precedence: Ints,
    votes: Floats,
    spans: Floats,
    query: int,
    values: Floats,
    shares: Floats,
) -> None:
    """Most votes win; then the least sum of squared distances; then the highest precedence."""
    n_classes = len(precedence)
    for label in range(n_classes):
        votes[label], spans[label] = 0.0, 0.0
    taken, voters, kth, within_kth = 0, 0, -1, 0
    for position in range(len(ks)):
        while within_kth < ks[position] and kth + 1 < found:
            kth += 1
            within_kth += copies[rows[kth]]
        reach = near[kth] * (1 + TIE_TOLERANCE)
        while taken < found and near[taken] <= reach:
            label, weight = int(targets[rows[taken]]), copies[rows[taken]]
            voters += weight
            votes[label] += weight
            spans[label] += weight * near[taken]
            taken += 1
        winner, tied = 0, 1
        for label in range(1, n_classes):
            if votes[label] > votes[winner]:
                winner, tied = label, 1
            elif votes[label] == votes[winner]:
                tied += 1
                lead = spans[winner] - spans[label]
                if abs(lead) <= TIE_TOLERANCE * max(spans[winner], spans[label]):
                    lead = precedence[label] - precedence[winner]
                winner = label if lead > 0 else winner
        values[position, query] = winner
        if len(shares):
            for label in range(n_classes):
                share = votes[label] / voters
                if tied > 1 and votes[label] == votes[winner]:
                    share += CASTING_VOTE if label == winner else -CASTING_VOTE / (tied - 1)
                shares[position, query, label] = share

"""k-nearest neighbours: one ordering of a row's neighbours is read off at every k."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from circumflex.core.arrays import Array, Floats, Ints
from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError, count
from circumflex.core.method import parameter
from circumflex.core.model import FitOptions, Prediction
from circumflex.core.running import stop_if_cancelled
from circumflex.core.state import require, require_array, storable
from circumflex.learners.base import Classifier, Learner
from circumflex.learners.compiled import inner_kernel, kernel_with, whole
from circumflex.learners.lanes import N_LANES, load, spread, store, where
from circumflex.preprocess.nearest import shortlists

_CELLS_PER_CALL = 500_000_000

#: Squared distances this close, as a share of their size, differ by rounding alone.
TIE_TOLERANCE = 1e-7
#: The probability that the winner of a tied vote gains, so that it is the likeliest class.
CASTING_VOTE = 1e-9

_QUERIES_AT_ONCE = 8
_FARTHEST = 1e300


class Neighbours(Learner):
    """The vote, or the mean, of the `k` nearest training rows and of all tied with the last."""

    holds_rows = "all of them, as neighbours"

    k: int = parameter(5, "Number of neighbours", low=1)

    points_: Floats
    targets_: Floats
    copies_: Ints
    precedence_: Ints

    def learn(self, data: Dataset, options: FitOptions) -> None:
        require_rows(self.k, len(data))
        distinct, copies = data.distinct()
        self.points_ = np.array(distinct.x.T, order="C")
        self.targets_ = distinct.y.astype(np.float64)
        self.copies_ = copies.astype(np.int64)
        self.precedence_ = np.empty(0, dtype=np.int64)
        if data.outcome.classes:
            # Size, then first appearance: neither depends on what a class is called.
            sizes = np.bincount(data.y, minlength=data.outcome.n_classes)
            first_rows = np.full(len(sizes), len(data) - 1)
            np.minimum.at(first_rows, data.y, np.arange(len(data)))
            self.precedence_ = (sizes * len(data) - first_rows).astype(np.int64)

    def predict_dataset(self, data: Dataset) -> Prediction:
        return self.predict_each(data, [self.k])[0]

    def predict_each(
        self, data: Dataset, ks: Sequence[int], probabilities: bool = True
    ) -> Prediction:
        """The predictions at each of `ks`, from one ordering of the neighbours."""
        ascending, positions = np.unique(np.array(ks, dtype=np.int64), return_inverse=True)
        n_classes = len(self.precedence_)
        with_shares = probabilities and n_classes > 0
        values = np.empty((len(ascending), len(data)))
        shares = np.empty((*values.shape, n_classes) if with_shares else (0, 0, 0))
        stored: tuple[Array, ...] = (self.points_, self.targets_, self.copies_, self.precedence_)
        *arrays, queries = (np.require(each, None, ["C", "W"]) for each in (*stored, data.x))
        points, targets, copies, precedence = arrays
        n_points = len(targets)
        work = (
            np.empty((_QUERIES_AT_ONCE, n_points)),
            np.empty((2, n_points)),
            np.empty((3, n_points + 2), np.int64),
            np.empty((2, n_classes)),
        )
        for first, last, starts, listed in _runs(points, queries, int(ascending[-1])):
            stop_if_cancelled()
            _sweep(points, targets, copies, precedence if n_classes else None, queries, ascending,
                   first, last, starts, listed, work, values, shares)  # fmt: skip
        found = Prediction(
            values.astype(np.int64) if n_classes else values, shares if with_shares else None
        )
        return found if np.array_equal(ascending, ks) else found[positions]

    def describe(self) -> str:
        heading = (
            f"{self.k}-nearest neighbour {self.outcome_.task} model\n"
            f"{count(int(self.copies_.sum()), 'training row')}, "
            f"{count(len(self.columns_), 'predictor')}"
        )
        if not self.outcome_.classes:
            return heading
        sizes = np.bincount(self.targets_.astype(np.intp), self.copies_, self.outcome_.n_classes)
        classes = zip(self.outcome_.classes, sizes, strict=True)
        return f"{heading}\nRows per class: " + ", ".join(f"{c} {n:,.0f}" for c, n in classes)

    def check_state(self) -> None:
        targets, copies, n_classes = self.targets_, self.copies_, self.outcome_.n_classes
        require_array(targets, np.float64, (None,), "the neighbours' outcomes")
        require_array(copies, np.int64, targets.shape, "the neighbours' counts")
        require_array(self.points_, np.float64, (len(self.columns_), len(targets)), "the points")
        require_array(self.precedence_, np.int64, (n_classes,), "the classes' precedence")
        require((copies >= 1).all() and 1 <= self.k <= copies.sum(), "k")
        require(not n_classes or ((targets >= 0) & (targets < n_classes)).all(), "class codes")


@storable("knn_classifier")
class NeighboursClassifier(Classifier, Neighbours):
    """Classifies by the vote of the nearest rows.

    >>> model = NeighboursClassifier(k=1).fit([[0], [1], [5]], ["low", "low", "high"])
    >>> model.predict([[4]]).tolist()
    ['high']
    """


@storable("knn_regressor")
class NeighboursRegressor(Neighbours):
    """Predicts the mean of the nearest rows. Here two tie for nearest, so both count.

    >>> NeighboursRegressor(k=1).fit([[0], [2], [9]], [10, 20, 90]).predict([[1]]).tolist()
    [15.0]
    """


def require_rows(k: int, n_rows: int) -> None:
    if k > n_rows:
        raise CircumflexError(
            f"k = {k} is more than the number of training rows. Choose a smaller k."
            if n_rows > 1
            else "There is only one sample to train on, so k must be 1."
        )


def _runs(points: Floats, queries: Floats, k: int) -> Iterator[tuple[int, int, Ints, Ints]]:
    """The queries in runs that are short enough to interrupt, with their shortlists if any."""
    step = max(8, _CELLS_PER_CALL // (points.shape[1] * (len(points) + 20)))
    done, nothing = 0, np.empty(0, np.int64)
    for first, done, (asking, listed) in shortlists(points.T, queries, k, TIE_TOLERANCE):
        starts = np.searchsorted(asking, np.arange(done - first + 1))
        for low in range(first, done, step):
            yield low, min(low + step, done), starts[low - first :], listed
    for low in range(done, len(queries), step):
        yield low, min(low + step, len(queries)), nothing, nothing


@kernel_with(allocates=False)
def _sweep(
    points: Floats,
    targets: Floats,
    copies: Ints,
    precedence: Ints | None,
    queries: Floats,
    ks: Ints,
    first: int,
    last: int,
    starts: Ints,
    listed: Ints,
    work: tuple[Floats, Floats, Ints, Floats],
    values: Floats,
    shares: Floats,
) -> None:
    """Predict the queries from `first` up to `last`, for each of the ascending `ks`.

    `points` is (columns, training rows). `precedence` ranks the classes, and is None for
    regression. `values` is (ks, queries); `shares` is (ks, queries, classes), or empty.
    Unless `starts` is empty, it says where each query's shortlist lies in `listed`.
    """
    n_points, (block, reals, wholes, tallies) = points.shape[1], work
    near, spare_distances, votes, distance_sums = reals[0], reals[1], tallies[0], tallies[1]
    rows, spare_rows, bucket_ends = wholes[0], wholes[1], wholes[2]
    wanted = ks[-1] if ks[-1] < n_points else n_points
    for start in range(first, last, _QUERIES_AT_ONCE):
        stop = start + _QUERIES_AT_ONCE if start + _QUERIES_AT_ONCE < last else last
        is_measured = False
        for query in range(start, stop):
            distances, found = block[query - start], 0
            if len(starts):
                found = starts[query - first + 1] - starts[query - first]
                for i in range(found):
                    row = spare_rows[i] = listed[starts[query - first] + i]
                    distances[row] = _distance(points, row, queries, query)
            if found == 0 and not is_measured:
                is_measured = not len(starts)
                until = stop if is_measured else query + 1
                _measure(points, queries, query, until, block[query - start :])
            if found == 0:
                found = _shortlist(distances, wanted, spare_distances, spare_rows)
            found, fullest = _bucket(distances, spare_rows, found, wanted, bucket_ends, near, rows)
            _finish_sort(near, rows, found, fullest)
            if precedence is not None:
                _vote(near, rows, found, targets, copies, ks, precedence, votes, distance_sums,
                      query, values, shares)  # fmt: skip
            else:
                _average(near, rows, found, targets, copies, ks, query, values)


@inner_kernel
def _distance(points: Floats, row: int, queries: Floats, query: int) -> float:
    """One squared distance, summed in the order of `_measure`."""
    total = pair = 0.0
    for column in range(len(points)):
        across = points[column, row] - queries[query, column]
        pair += across * across
        if column & 1:
            total, pair = total + pair, 0.0
    return total + pair


@inner_kernel
def _measure(points: Floats, queries: Floats, start: int, stop: int, block: Floats) -> None:
    """Squared distances, to a few points at a time, which stay in the cache for each query."""
    n_columns, n_points = points.shape
    n_whole = n_points - n_points % N_LANES
    for low in range(0, n_whole, N_LANES):
        for query in range(start, stop):
            at, total = queries[query], spread(0.0)
            for column in range(1, n_columns, 2):
                across = load(points, (column - 1) * n_points + low) - at[np.uint64(column - 1)]
                along = load(points, column * n_points + low) - at[np.uint64(column)]
                total = total + (across * across + along * along)
            if n_columns & 1:
                across = load(points, (n_columns - 1) * n_points + low) - at[n_columns - 1]
                total = total + across * across
            # The sort turns distances into indexes, so NaN and infinity must not reach it.
            store(
                block, (query - start) * n_points + low, where(total < _FARTHEST, total, _FARTHEST)
            )
    for query in range(start, stop):
        for row in range(n_whole, n_points):
            distance = _distance(points, row, queries, query)
            block[query - start, row] = distance if distance < _FARTHEST else _FARTHEST


@inner_kernel
def _shortlist(distances: Floats, wanted: int, minima: Floats, rows: Ints) -> int:
    """List a superset of the `wanted` nearest rows and those tied with them; give its size.

    Row `i` is in the group `i % wanted`. Each group's nearest is a different row, so the farthest
    of those bounds the search, and finding it takes no branch.
    """
    for group in range(wanted):
        minima[group] = _FARTHEST
    for low in range(0, len(distances), wanted):
        run = distances[low : low + wanted]
        for group in range(len(run)):
            minima[group] = run[group] if run[group] < minima[group] else minima[group]
    bound = 0.0
    for group in range(wanted):
        bound = minima[group] if minima[group] > bound else bound
    bound *= 1 + TIE_TOLERANCE
    found = np.uint64(0)
    for row in range(len(distances)):
        rows[found] = row
        found += np.uint64(distances[row] <= bound)
    return whole(found)


@inner_kernel
def _bucket(
    distances: Floats, listed: Ints, found: int, wanted: int, ends: Ints, near: Floats, rows: Ints
) -> tuple[int, int]:
    """Nearly sort the listed rows into `near` and `rows`.

    It gives how many of the first hold the `wanted` nearest and their ties, and the size of the
    fullest bucket among those.
    """
    least, most = _FARTHEST, 0.0
    for i in range(found):
        distance = distances[listed[i]]
        least, most = distance if distance < least else least, distance if distance > most else most
    per_unit = (found - 1) / (most - least + found / _FARTHEST)
    for bucket in range(found + 1):
        ends[bucket] = 0
    for i in range(found):
        ends[whole((distances[listed[i]] - least) * per_unit) + 1] += 1
    fullest, n_kept, last = 0, 0, np.inf
    for bucket in range(found):
        if bucket <= last:
            fullest = ends[bucket + 1] if ends[bucket + 1] > fullest else fullest
            n_kept += ends[bucket + 1]
            if n_kept >= wanted and last == np.inf:
                last = bucket + 1 + 2 * TIE_TOLERANCE * most * per_unit
        ends[bucket + 1] += ends[bucket]
    for i in range(found):
        distance = distances[listed[i]]
        bucket = whole((distance - least) * per_unit)
        near[ends[bucket]], rows[ends[bucket]] = distance, listed[i]
        ends[bucket] += 1
    return n_kept, fullest


@inner_kernel
def _finish_sort(near: Floats, rows: Ints, found: int, fullest: int) -> None:
    """Shell sort by distance, then row. No row is more than `fullest` places from its own."""
    stride = fullest // 16 + 1
    while stride:
        for i in range(stride, found):
            distance, row, place = near[i], rows[i], i
            while place >= stride and (
                near[place - stride] > distance
                or (near[place - stride] == distance and rows[place - stride] > row)
            ):
                near[place], rows[place] = near[place - stride], rows[place - stride]
                place -= stride
            near[place], rows[place] = distance, row
        stride = (stride + 1) // 3


@inner_kernel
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


@inner_kernel
def _vote(
    near: Floats,
    rows: Ints,
    found: int,
    targets: Floats,
    copies: Ints,
    ks: Ints,
    precedence: Ints,
    votes: Floats,
    distance_sums: Floats,
    query: int,
    values: Floats,
    shares: Floats,
) -> None:
    """Most votes win; then the least sum of squared distances; then the highest precedence."""
    n_classes = len(precedence)
    for label in range(n_classes):
        votes[label], distance_sums[label] = 0.0, 0.0
    taken, voters, kth, within_kth = 0, 0, -1, 0
    for position in range(len(ks)):
        while within_kth < ks[position] and kth + 1 < found:
            kth += 1
            within_kth += copies[rows[kth]]
        reach = near[kth] * (1 + TIE_TOLERANCE)
        while taken < found and near[taken] <= reach:
            label, weight = whole(targets[rows[taken]]), copies[rows[taken]]
            voters += weight
            votes[label] += weight
            distance_sums[label] += weight * near[taken]
            taken += 1
        winner, tied = 0, 1
        for label in range(1, n_classes):
            if votes[label] > votes[winner]:
                winner, tied = label, 1
            elif votes[label] == votes[winner]:
                tied += 1
                lead = distance_sums[winner] - distance_sums[label]
                if abs(lead) <= TIE_TOLERANCE * distance_sums[label if lead < 0 else winner]:
                    lead = precedence[label] - precedence[winner]
                winner = label if lead > 0 else winner
        values[position, query] = winner
        if len(shares):
            for label in range(n_classes):
                share = votes[label] / voters
                if tied > 1 and votes[label] == votes[winner]:
                    share += CASTING_VOTE if label == winner else -CASTING_VOTE / (tied - 1)
                shares[position, query, label] = share

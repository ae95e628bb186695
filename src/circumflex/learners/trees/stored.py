"""The one stored form of a set of trees, and the kernels that send rows down it.

Every learner of trees writes a `Trees`, whichever code or library grew them. Nothing here grows
one. All cuts are in double precision, and are compared with the row's own value. A category's value
is its level's code, from 0.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from circumflex.core.arrays import Array, Bools, Floats, Ints, blocks
from circumflex.core.running import stop_if_cancelled
from circumflex.core.state import require, require_array, storable
from circumflex.learners.compiled import inlined_kernel, kernel, kernel_with, whole

#: The sides of a split, and the answer of a rule that leaves the row to the next rule.
LEFT, RIGHT, UNDECIDED = 0, 1, -1
#: The columns of `Rules.table`.
COLUMN, LOW_SIDE, MISSING_SIDE, UNSEEN_SIDE, SET_START, SET_END, SEEN_START, SEEN_END = range(8)
N_RULE_FIELDS = 8
BITS_PER_WORD = 32

#: A code that is past the end of every set.
_NO_LEVEL = 1 << 40
_VISITS_PER_CALL = 5_000_000
_ROWS_MADE_DENSE = 512
_NODES_CHECKED_AT_ONCE = 1 << 20
#: Rows are taken to come in runs if, among the first so many, no column changes more often.
_ROWS_LOOKED_AT, _MOST_CHANGES = 128, 32
_ROWS_IN_RUNS = 2048
_SKIP_NONE = np.zeros((0, 0), np.bool_)


#: The fields of `Rules`, and the `columns`, `jumps` and `values` of `Trees`, as kernels take them.
RuleArrays = tuple[Ints, Array, Floats, Array]
NodeArrays = tuple[Array, Array, Floats]


@storable("trees")
@dataclass(frozen=True, eq=False)
class Trees:
    """Binary trees, as arrays with an entry for each node. Tree `t` starts at node `roots[t]`.

    **A split** is a node whose column is not negative. Its left child is `jump` nodes further on,
    and its right child follows that. A row goes right if its cell is above the node's value, and
    otherwise left. Where there are `rules`, they decide instead whenever the cell is missing or the
    node's value is NaN. A row that they leave undecided ends at the split.

    **A leaf** is any other node. In a sum of the trees, it adds its value to the output numbered
    `-1 - column`. A leaf that adds to several outputs, as class shares do, continues `jump` nodes
    further on, until a jump is 0.
    """

    roots: Ints
    columns: Array
    jumps: Array
    values: Floats
    rules: Rules = field(default_factory=lambda: _NO_RULES)

    def __len__(self) -> int:
        return len(self.roots)

    @classmethod
    def join(cls, parts: list[Trees]) -> Trees:
        """The trees of `parts`, which have no rules. It empties the list, to hold none twice."""
        starts = offsets(np.array([len(part.values) for part in parts]))
        roots = np.concatenate([part.roots + starts[at] for at, part in enumerate(parts)])
        end = starts[-1]
        joined = cls(roots, np.empty(end, np.int32), np.empty(end, np.int32), np.empty(end))
        while parts:
            part = parts.pop()
            place = slice(end - len(part.values), end)
            joined.columns[place], joined.jumps[place] = part.columns, part.jumps
            joined.values[place], end = part.values, place.start
        return joined

    @property
    def is_split(self) -> Bools:
        return self.columns >= 0

    @property
    def has_rules(self) -> bool:
        return len(self.rules.first) > 1

    @property
    def arrays(self) -> tuple[NodeArrays, RuleArrays | None]:
        nodes = (self.columns, self.jumps, self.values)
        return nodes, self.rules.arrays if self.has_rules else None

    def with_rules(self, rules: Rules) -> Trees:
        """The same nodes, in which each split has the column and the cut of its first rule."""
        splits = np.flatnonzero(rules.counts)
        own = rules.first[splits]
        by_levels = rules.table[own, SEEN_END] > rules.table[own, SEEN_START]
        columns, values = self.columns.copy(), self.values.copy()
        columns[splits] = rules.table[own, COLUMN]
        values[splits] = np.where(by_levels, np.nan, rules.cuts[own])
        return Trees(self.roots, columns, self.jumps, values, rules)

    def leaves(
        self, x: Floats, first: int = 0, stop: int | None = None, skip: Bools | None = None
    ) -> Ints:
        """(trees, rows): where each row ends in trees `first` to `stop`; -1 if `skip` says so."""
        ends = np.full((len(self.roots[first:stop]), len(x)), -1)
        self._send_down(x, slice(first, stop), skip, ends, np.empty((0, 0)))
        return ends

    def add_leaves(
        self, x: Floats, totals: Floats, first: int, stop: int, skip: Bools | None = None
    ) -> None:
        """Add trees `first` to `stop` to each row's `totals`, except where `skip[tree, row]`."""
        if skip is None and _comes_in_runs(x) and self._reads_one_column_a_split:
            self._send_runs_down(x, self.roots[first:stop], totals)
        else:
            self._send_down(x, slice(first, stop), skip, np.empty((0, 0), np.int64), totals)

    @property
    def steps_per_row(self) -> float:
        """About how many nodes a row visits in all of the trees."""
        return len(self) * math.log2(len(self.values) / max(len(self), 1) + 1)

    def sums(self, x: Any, n_outputs: int, stops: Sequence[int]) -> Floats:
        """(stops, rows, outputs): the sums of the first so many trees. `x` may be sparse."""
        is_dense, trees = isinstance(x, np.ndarray), self
        if not is_dense:
            used, trees = self._on_used_columns
            x = x[:, used]
        sums, order = np.empty((len(stops), x.shape[0], n_outputs)), np.argsort(stops).tolist()
        for rows in blocks(x.shape[0], 1, len(x) if is_dense else _ROWS_MADE_DENSE):
            block = x if is_dense else x[rows].toarray(order="C")
            totals, done = np.zeros((len(block), n_outputs)), 0
            for at in order:
                trees.add_leaves(block, totals, done, stops[at])
                sums[at, rows], done = totals, stops[at]
        return sums

    def check_columns(self, n_columns: int) -> None:
        require(self._last_column < n_columns, "a split's column")

    def check_sums(self, n_columns: int, n_outputs: int) -> None:
        """Refuse trees that cannot be added up: each row must reach a leaf that has a number."""
        self.check_columns(n_columns)
        require(self.columns.min(initial=0) >= -n_outputs, "a leaf's output")
        require((self.is_split | np.isfinite(self.values)).all(), "a leaf's value")
        require((self.rules.table[:, [MISSING_SIDE, UNSEEN_SIDE]] >= 0).all(), "a split's side")

    def check_state(self) -> None:
        n_nodes = len(self.values)
        require_array(self.roots, np.int64, (None,), "the roots")
        require_array(self.columns, np.int32, (n_nodes,), "the nodes' columns")
        require_array(self.jumps, np.int32, (n_nodes,), "a tree's links")
        require_array(self.values, np.float64, (n_nodes,), "the nodes' values")
        require(((self.roots >= 0) & (self.roots < n_nodes)).all(), "the roots")
        for some in blocks(n_nodes, 1, _NODES_CHECKED_AT_ONCE):
            at = np.arange(some.start, some.stop)
            is_split, jumps = self.columns[some] >= 0, self.jumps[some]
            require((jumps >= is_split).all(), "a tree's loop")
            require((at + jumps + is_split < n_nodes).all(), "a tree's links")
        if self.has_rules:
            require(np.array_equal(self.rules.counts > 0, self.is_split), "a tree's rules")

    def _send_down(
        self, x: Floats, trees: slice, skip: Bools | None, ends: Ints, totals: Floats
    ) -> None:
        self.check_columns(x.shape[1])
        x, roots = np.require(x, np.float64, ["C", "W"]), self.roots[trees]
        skipped = _SKIP_NONE if skip is None else np.ascontiguousarray(skip[trees])
        # A block of rows visits every tree in turn. Rows should stay in the cache unless a
        # tree is too large to, and then the more rows share each fetch of it, the better.
        block = max(256, 16_384 // max(x.shape[1], 1), len(self.values) // max(len(self), 1) // 4)
        work = np.empty((3, block), np.uint32)
        for rows in blocks(len(x), 1, block):
            for some in blocks(len(roots), block, _VISITS_PER_CALL):
                stop_if_cancelled()
                ranges = (some.start, some.stop, rows.start, rows.stop)
                _walk(roots, *self.arrays, x, ranges, skipped, work, ends, totals)

    def _send_runs_down(self, x: Floats, roots: Ints, totals: Floats) -> None:
        self.check_columns(x.shape[1])
        x, work = np.require(x, np.float64, ["C", "W"]), np.empty((3, _ROWS_IN_RUNS + 2), np.uint64)
        for rows in blocks(len(x), 1, _ROWS_IN_RUNS):
            runs, changes = _find_runs(x[rows])
            for some in blocks(len(roots), _ROWS_IN_RUNS, _VISITS_PER_CALL):
                stop_if_cancelled()
                _walk_runs(roots[some], *self.arrays, x[rows], runs, changes, work, totals[rows])

    @functools.cached_property
    def _reads_one_column_a_split(self) -> bool:
        """Whether no split passes a row on to a surrogate, or leaves it undecided."""
        return bool((self.rules.table[:, [MISSING_SIDE, UNSEEN_SIDE]] != UNDECIDED).all())

    @functools.cached_property
    def _last_column(self) -> int:
        return int(max(self.columns.max(initial=-1), self.rules.table[:, COLUMN].max(initial=-1)))

    @functools.cached_property
    def _on_used_columns(self) -> tuple[Ints, Trees]:
        """The columns that the rules read, and these trees for a matrix of only those."""
        table = self.rules.table.copy()
        used, table[:, COLUMN] = np.unique(table[:, COLUMN], return_inverse=True)
        return used, self.with_rules(replace(self.rules, table=table))


@storable("split_rules")
@dataclass(frozen=True, eq=False)
class Rules:
    """How splits treat categories and missing values. A rule is a row of `table`, with a cut.

    Node `i` has the rules from `first[i]` up to `first[i + 1]`: the split itself, and then its
    surrogates. The first that is not `UNDECIDED` gives a row's side. A rule reads its `COLUMN`:

    1. A missing value goes to `MISSING_SIDE`.
    2. If the rule has a set of seen levels, a level outside that goes to `UNSEEN_SIDE`.
    3. If the cut is NaN, a level in the rule's own set goes to `LOW_SIDE`, and any other level to
       the other side.
    4. Otherwise a value up to the cut goes to `LOW_SIDE`, and a larger one to the other side.

    `LOW_SIDE` is the left, except in some surrogates. The rule's own set is the run of `words` from
    `SET_START` up to `SET_END`, and the seen levels are that from `SEEN_START` up to `SEEN_END`.
    Level `k` is bit `k % 32` of the run's word `k // 32`.
    """

    first: Ints
    table: Array
    cuts: Floats
    words: Array

    @property
    def arrays(self) -> RuleArrays:
        return self.first, self.table, self.cuts, self.words

    @property
    def counts(self) -> Ints:
        """How many rules each node has."""
        return self.first[1:] - self.first[:-1]

    def is_by_levels(self, rule: int) -> bool:
        fields = self.table[rule]
        return bool(np.isnan(self.cuts[rule]) or fields[SEEN_START] < fields[SEEN_END])

    def levels_by_side(self, rule: int) -> tuple[list[Ints], int]:
        """For a rule by levels: those that it sends left and right, and the side of any other."""
        fields = self.table[rule].tolist()
        low_side, cut = fields[LOW_SIDE], self.cuts[rule]
        low = _members(self.words[fields[SET_START] : fields[SET_END]])
        seen = _members(self.words[fields[SEEN_START] : fields[SEEN_END]])
        high, other_side = seen, 1 - low_side
        if fields[SEEN_START] < fields[SEEN_END]:
            is_low = np.isin(seen, low) if np.isnan(cut) else seen <= cut
            low, high, other_side = seen[is_low], seen[~is_low], fields[UNSEEN_SIDE]
        return [low, high] if low_side == LEFT else [high, low], other_side

    def highest_levels(self) -> Ints:
        """The highest level that each rule has seen; negative where it has seen none."""
        bits = np.append(-1, _members(self.words))
        start, end = (BITS_PER_WORD * self.table[:, [SEEN_START, SEEN_END]].astype(np.int64)).T
        return np.asarray(bits[np.searchsorted(bits, end) - 1] - start)

    def check_state(self) -> None:
        first, table = self.first, self.table
        require_array(first, np.int64, (None,), "a tree's rules")
        require_array(table, np.int32, (None, N_RULE_FIELDS), "a tree's rules")
        require_array(self.cuts, np.float64, (len(table),), "the rules' cuts")
        require_array(self.words, np.uint32, (None,), "a split's levels")
        require(len(first) and first[0] == 0 and first[-1] == len(table), "a tree's rules")
        require((self.counts >= 0).all(), "a tree's rules")
        require((table[:, COLUMN] >= 0).all(), "a split's column")
        sides, bounds = table[:, LOW_SIDE:SET_START], table[:, SET_START:]
        require(((sides >= [LEFT, UNDECIDED, UNDECIDED]) & (sides <= RIGHT)).all(), "a side")
        require(((bounds >= 0) & (bounds <= len(self.words))).all(), "a split's levels")


#: For trees that split complete numbers only.
_NO_RULES: Rules = Rules(
    np.zeros(1, np.int64),
    np.empty((0, N_RULE_FIELDS), np.int32),
    np.empty(0),
    np.empty(0, np.uint32),
)


def offsets(lengths: Ints | Bools) -> Ints:
    """Where each of some runs starts, and where the last one ends."""
    starts = np.zeros(len(lengths) + 1, np.int64)
    lengths.cumsum(out=starts[1:])
    return starts


def pack_sets(sets: Iterable[Any]) -> tuple[Ints, Array]:
    """Where each set of levels starts and ends, and the words that hold their bits."""
    parts = [np.empty(0, np.uint32)]
    for levels in sets:
        codes = np.asarray(levels, np.intp)
        members = np.zeros(BITS_PER_WORD * (codes.max(initial=0) // BITS_PER_WORD + 1), np.bool_)
        members[codes] = True
        parts.append(np.packbits(members, bitorder="little").view("<u4"))
    ends = np.cumsum([len(part) for part in parts])
    return np.column_stack([ends[:-1], ends[1:]]), np.concatenate(parts)


def _members(words: Array) -> Ints:
    return np.flatnonzero(np.unpackbits(words.astype("<u4").view(np.uint8), bitorder="little"))


def _comes_in_runs(x: Floats) -> bool:
    """Whether each row is much like the one before it, as the probes of an explanation are."""
    if len(x) < _ROWS_LOOKED_AT:
        return False
    bits = np.ascontiguousarray(x[:_ROWS_LOOKED_AT], np.float64).view(np.int64)
    return bool((bits[1:] != bits[:-1]).sum(axis=0).max(initial=0) <= _MOST_CHANGES)


def tree_contributions(
    trees: Trees, x: Floats, background: Floats, weights: Floats, players: Ints
) -> Floats:
    """Exact interventional Shapley values of a sum of trees (Lundberg and others 2020).

    They are (rows, players), for trees with one output. `players` says whose each column is.
    """
    values = np.zeros((len(x), players.max(initial=-1) + 1))
    both, weights = np.vstack([background, np.zeros(x.shape[1])]), np.array(weights, np.float64)
    for row, own in zip(x, values, strict=True):
        stop_if_cancelled()
        both[-1] = row
        _add_contributions(trees.roots, *trees.arrays, both, weights, players, own)
    return values


@inlined_kernel
def side_by_rules(rules: RuleArrays, node: Any, x: Floats, row: Any) -> int:
    """The side that a row takes at a node, as `Rules` describes it."""
    first, table, cuts, words = rules
    side, rule, end = UNDECIDED, np.uint64(first[node]), np.uint64(first[node + np.uint8(1)])
    while side == UNDECIDED and rule < end:
        value, cut = x[row, np.uint32(table[rule, COLUMN])], cuts[rule]
        level = whole(value) if 0 <= value < _NO_LEVEL else _NO_LEVEL
        word, bit = level >> 5, 1 << (level & 31)
        own, seen = table[rule, SET_START] + word, table[rule, SEEN_START] + word
        has_seen = table[rule, SEEN_START] < table[rule, SEEN_END]
        if np.isnan(value):
            side = table[rule, MISSING_SIDE]
        elif has_seen and (seen >= table[rule, SEEN_END] or not words[np.uint64(seen)] & bit):
            side = table[rule, UNSEEN_SIDE]
        elif np.isnan(cut):
            is_outside = own >= table[rule, SET_END] or not words[np.uint64(own)] & bit
            side = table[rule, LOW_SIDE] ^ is_outside
        else:
            side = table[rule, LOW_SIDE] ^ (value > cut)
        rule += np.uint64(1)
    return side


@kernel_with(allocates=False)
def _walk(
    roots: Ints,
    nodes: NodeArrays,
    rules: RuleArrays | None,
    x: Floats,
    ranges: tuple[int, int, int, int],
    skip: Bools,
    work: Array,
    ends: Ints,
    totals: Floats,
) -> None:
    """Send a range of rows down a range of trees. Fill `ends`, or if that is empty add to `totals`.

    All rows descend a level at a time, so that no step waits for another or branches. numba
    compiles the use of `rules` away where there are none, so forests do not pay for it.
    """
    first_tree, stop_tree, first_row, stop_row = ranges
    chosen, moving, places = work[0], work[1], work[2]
    x, totals = x[first_row:], totals[first_row:]
    for tree in range(first_tree, stop_tree):
        root, n_chosen = np.uint64(roots[tree]), 0
        columns, jumps, values = nodes[0][root:], nodes[1][root:], nodes[2][root:]
        for i in range(stop_row - first_row):
            chosen[n_chosen], moving[n_chosen], places[i] = i, i, 0
            n_chosen += len(skip) == 0 or not skip[tree, first_row + i]
        n_moving = n_chosen if columns[0] >= 0 else 0
        while n_moving:
            n_kept = np.uint64(0)
            for i in range(n_moving):
                row = moving[i]
                at = places[row]
                value, cut = x[row, np.uint32(columns[at])], values[at]
                side = whole(value > cut)
                if rules is not None and (np.isnan(value) | np.isnan(cut)):
                    side = side_by_rules(rules, root + at, x, row)
                    if side == UNDECIDED:
                        continue
                at = np.uint32(at + jumps[at] + side)
                moving[n_kept], places[row] = row, at
                n_kept += np.uint64(columns[at] >= 0)
            n_moving = whole(n_kept)
        for i in range(n_chosen):
            row = chosen[i]
            at = places[row]
            if len(ends):
                ends[tree, np.uint64(first_row) + row] = root + at
                continue
            totals[row, np.uint32(-1 - columns[at])] += values[at]
            while jumps[at] and columns[at + jumps[at]] < 0:
                at = np.uint32(at + jumps[at])
                totals[row, np.uint32(-1 - columns[at])] += values[at]


@inlined_kernel
def _child(nodes: NodeArrays, rules: RuleArrays | None, at: Any, x: Floats, row: Any) -> Any:
    """The node to which a split sends one row, in trees that leave none undecided."""
    columns, jumps, values = nodes
    value, cut = x[row, columns[at]], values[at]
    side = whole(value > cut)
    if rules is not None and (np.isnan(value) or np.isnan(cut)):
        side = side_by_rules(rules, at, x, np.uint32(row))
    return at + np.uint64(jumps[at] + side)


@kernel
def _find_runs(x: Floats) -> tuple[Ints, Array]:
    """Cut the rows into runs in which no column changes twice.

    It gives where each run starts and the last one ends, and for each cell the next row in which
    its column is different.
    """
    n_rows, n_columns = x.shape
    bits, changes = x.view(np.int64), np.full((n_rows + 1, n_columns), n_rows, np.uint16)
    for row in range(n_rows - 2, -1, -1):
        for column in range(n_columns):
            is_same = bits[row, column] == bits[row + 1, column]
            changes[row, column] = changes[row + 1, column] if is_same else row + 1
    runs, n_runs = np.zeros(n_rows + 1, np.int64), 0
    while runs[n_runs] < n_rows:
        end = n_rows
        for column in range(n_columns):
            end = min(end, changes[changes[runs[n_runs], column], column])
        n_runs += 1
        runs[n_runs] = end
    return runs[: n_runs + 1], changes


@inlined_kernel
def _packed(node: Any, start: Any, end: Any) -> Any:
    return np.uint64(node) << np.uint8(32) | np.uint64(start) << np.uint8(16) | np.uint64(end)


@inlined_kernel
def _unpacked(part: Any) -> tuple[Any, Any, Any]:
    return part >> np.uint8(32), np.uint16(part >> np.uint8(16)), np.uint16(part)


@kernel_with(allocates=False)
def _walk_runs(
    roots: Ints,
    nodes: NodeArrays,
    rules: RuleArrays | None,
    x: Floats,
    runs: Ints,
    changes: Array,
    work: Array,
    totals: Floats,
) -> None:
    """Add to `totals` just what `_walk` would, in 40% of the time for boosted trees and runs of 20.

    A run goes down a tree as one, until a split parts it where that split's column changes. As in
    `_walk`, all parts descend a level at a time, without branches.
    """
    columns, jumps, values = nodes
    moving, moved, places = work[0], work[1], work[2]
    for root in roots:
        n_moving = len(runs) - 1 if columns[root] >= 0 else 0
        for run in range(n_moving):
            moving[run] = _packed(root, runs[run], runs[run + 1])
        # Only the first row of each part gets its place. No child is node 0.
        places[:] = 0
        while n_moving:
            n_kept = np.uint64(0)
            for i in range(n_moving):
                at, start, end = _unpacked(moving[i])
                early = _child(nodes, rules, at, x, start)
                late = _child(nodes, rules, at, x, np.uint16(end - 1))
                change = changes[start, np.uint32(columns[at])]
                middle = end if early == late else change
                moved[n_kept], places[start] = _packed(early, start, middle), early
                n_kept += np.uint64(columns[early] >= 0)
                moved[n_kept] = _packed(late, middle, end)
                places[start if early == late else change] = late
                n_kept += np.uint64((early != late) & (columns[late] >= 0))
            moving, moved, n_moving = moved, moving, whole(n_kept)
        leaf = np.uint64(root)
        for row in range(len(x)):
            at = leaf = places[row] if places[row] else leaf
            totals[row, np.uint32(-1 - columns[at])] += values[at]
            while jumps[at] and columns[at + np.uint64(jumps[at])] < 0:
                at += np.uint64(jumps[at])
                totals[row, np.uint32(-1 - columns[at])] += values[at]


@kernel
def _add_contributions(
    roots: Ints,
    nodes: NodeArrays,
    rules: RuleArrays | None,
    rows: Floats,
    weights: Floats,
    players: Ints,
    contributions: Floats,
) -> None:
    """The last of the `rows` is explained, and the others are the background.

    It goes down each tree together with each background row. Where a split parts the two, its
    player is needed on one side and barred on the other. Each leaf is then a game whose values are
    known in closed form.
    """
    columns, _, values = nodes
    explained, n_players = len(weights), len(contributions)
    # For each player that has parted the two rows: who, whether the path follows the explained
    # row, and where the background row went.
    path, is_own = np.empty(n_players, np.int64), np.empty(n_players, np.bool_)
    turns, place = np.empty(n_players, np.uint64), np.full(n_players, -1)
    for root in roots:
        for other in range(len(weights)):
            at, depth, n_own, share = np.uint64(root), 0, 0, weights[other]
            # `share` is the row's weight over the number of ways to choose `n_own` of `depth`.
            while True:
                while columns[at] >= 0:
                    player = players[columns[at]]
                    if place[player] >= 0:
                        followed = explained if is_own[place[player]] else other
                        at = _child(nodes, rules, at, rows, followed)
                        continue
                    theirs = _child(nodes, rules, at, rows, other)
                    at = _child(nodes, rules, at, rows, explained)
                    if at != theirs:
                        path[depth], is_own[depth], turns[depth] = player, True, theirs
                        place[player], depth, n_own = depth, depth + 1, n_own + 1
                        share *= n_own / depth
                gain = values[at] * share / max(n_own, 1)
                loss = values[at] * share / max(depth - n_own, 1)
                for step in range(depth):
                    contributions[path[step]] += gain if is_own[step] else -loss
                while depth and not is_own[depth - 1]:
                    share *= depth / (depth - n_own)
                    depth -= 1
                    place[path[depth]] = -1
                if not depth:
                    break
                share *= (depth - n_own + 1) / n_own
                at, is_own[depth - 1], n_own = turns[depth - 1], False, n_own - 1

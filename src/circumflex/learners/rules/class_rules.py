"""Rules that vote for classes, made from a tree (Quinlan 1993, chapter 5; Quinlan 1995)."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from circumflex.core.arrays import Bools, Floats, Ints
from circumflex.core.state import require, storable
from circumflex.learners.compiled import kernel
from circumflex.learners.rules.conditions import LONE, Conditions, count_failures
from circumflex.learners.trees.tree import Tree

#: Conditions are redundant, so that a rule costs only this share of the bits that spell it.
_RULE_COST = 0.23
_MOST_PASSES = 10


@storable("class_rules")
@dataclass(frozen=True, eq=False)
class ClassRules:
    """Each rule votes for its `label` with its confidence. `default` answers where none applies.

    `covered` and `wrong` are the weights of the training rows that a rule covers, and gets wrong.
    `default` has the share of each class among the training rows that no rule covers.
    """

    conditions: Conditions
    label: Ints
    covered: Floats
    wrong: Floats
    default: Floats

    @classmethod
    def of_tree(cls, tree: Tree, x: Floats, y: Ints, weights: Floats, bits: Floats) -> ClassRules:
        """The tree's paths, widened and then thinned. `bits` is the cost of testing each column."""
        conditions, leaves = Conditions.of_leaves(tree, tree.child)
        label, prior = tree.value[leaves].argmax(axis=1), tree.value[0] / tree.weight[0]
        kept, covered, wrong = _widen(*conditions.arrays, label, x, y, weights)
        conditions = conditions.keep(kept)
        confidence = _laplace(covered, wrong)
        starts, rows = conditions.match(x)
        chosen, left_over = _choose(
            conditions.first, bits[conditions.column], starts, rows, label, confidence,
            confidence.argsort(kind="stable"), y, weights, prior,
        )  # fmt: skip
        default = (left_over + prior) / (left_over.sum() + 1)
        return cls(
            conditions.select(chosen), label[chosen], covered[chosen], wrong[chosen], default
        )

    @property
    def confidence(self) -> Floats:
        return _laplace(self.covered, self.wrong)

    def vote(self, x: Floats) -> tuple[Floats, Floats]:
        """Each row's class shares, and the confidence of the best rule for its winning class."""
        starts, rows = self.conditions.match(x)
        return _vote(starts, rows, self.label, self.confidence, self.default, x.shape[1])

    def check_state(self) -> None:
        require(isinstance(self.conditions, Conditions), "the rules")
        shape, numbers = (len(self.conditions),), (self.covered, self.wrong, self.default)
        require(self.label.shape == self.covered.shape == self.wrong.shape == shape, "the rules")
        require(all(each.dtype == np.float64 and each.ndim == 1 for each in numbers), "the votes")
        known = (self.label >= 0) & (self.label < len(self.default))
        require(self.label.dtype == np.int64 and known.all(), "the rules' classes")


def _laplace(covered: Floats, wrong: Floats) -> Floats:
    return (covered - wrong + 1) / (covered + 2)


@kernel
def _widen(
    first: Ints, column: Ints, cut: Floats, above: Bools,
    label: Ints, x: Floats, y: Ints, weights: Floats,
) -> tuple[Bools, Floats, Floats]:  # fmt: skip
    """Which conditions stay, and the weight that each rule then covers and gets wrong.

    A condition goes if the rule's Laplace error rate is no worse without it.
    """
    kept, failures = np.zeros(len(cut), np.bool_), np.empty(len(y), np.int64)
    covered, wrong = np.zeros(len(label)), np.zeros(len(label))
    more, more_wrong = np.empty(len(cut)), np.empty(len(cut))
    for rule in range(len(label)):
        for row in range(len(y)):
            failures[row] = 0
        for at in range(first[rule], first[rule + 1]):
            count_failures(x[column[at]], cut[at], above[at], np.int64(1), at, failures)
            kept[at] = True
        for n_left in range(first[rule + 1] - first[rule], -1, -1):
            for at in range(first[rule], first[rule + 1]):
                more[at] = more_wrong[at] = 0.0
            weight = errors = 0.0
            for row in range(len(y)):
                if failures[row] < 2 * LONE:
                    error = weights[row] * (y[row] != label[rule])
                    if failures[row]:
                        more[failures[row] - LONE] += weights[row]
                        more_wrong[failures[row] - LONE] += error
                    else:
                        weight, errors = weight + weights[row], errors + error
            covered[rule], wrong[rule] = weight, errors
            weakest, least = -1, (errors + 1) / (weight + 2) * (1 + 1e-9)
            for at in range(first[rule], first[rule + 1]):
                rate = (errors + more_wrong[at] + 1) / (weight + more[at] + 2)
                if kept[at] and rate <= least:
                    weakest, least = at, rate
            if weakest < 0 or n_left == 1:
                break
            at, kept[weakest] = weakest, False
            count_failures(x[column[at]], cut[at], above[at], np.int64(-1), at, failures)
    return kept, covered, wrong


@kernel
def _leader(votes: Floats, row: int) -> int:
    """The class with the most votes, or -1 where none has any."""
    leader, most = -1, 1e-9
    for k in range(votes.shape[1]):
        if votes[row, k] > most:
            leader, most = k, votes[row, k] + 1e-9
    return leader


@kernel
def _choose(
    first: Ints, bits: Floats, starts: Ints, rows: Ints, label: Ints, confidence: Floats,
    order: Ints, y: Ints, weights: Floats, prior: Floats,
) -> tuple[Bools, Floats]:  # fmt: skip
    """The rules that describe the classes in the fewest bits, and each class's weight outside them.

    The bits are those of the rules, and of the rows that they get wrong or leave out. From all the
    rules, each in `order` is dropped or taken back for as long as that saves any.
    """
    chosen, votes = np.zeros(len(label), np.bool_), np.zeros((len(y), len(prior)))
    total = 0.0
    for row in range(len(y)):
        total += weights[row]
    errors, bits_per_error = total, 0.0
    for turn in range(_MOST_PASSES):
        settled = True
        for rule in order:
            cost = 0.0
            for at in range(first[rule], first[rule + 1]):
                cost += _RULE_COST * (bits[at] - np.log2(at - first[rule] + 1))
            sign, change = -1.0 if chosen[rule] else 1.0, 0.0
            for row in rows[starts[rule] : starts[rule + 1]]:
                change += weights[row] * (_leader(votes, row) == y[row])
                votes[row, label[rule]] += sign * confidence[rule]
                change -= weights[row] * (_leader(votes, row) == y[row])
            if turn == 0 or change * bits_per_error + sign * max(cost, 0.1) < 0:
                chosen[rule], errors, settled = not chosen[rule], errors + change, False
            else:
                for row in rows[starts[rule] : starts[rule + 1]]:
                    votes[row, label[rule]] -= sign * confidence[rule]
        if settled:
            break
        if turn == 0:
            bits_per_error = max(np.log2((total - errors + 1) / (errors + 1)), 1.0)
    left_over = np.zeros(len(prior))
    for row in range(len(y)):
        left_over[y[row]] += weights[row] * (_leader(votes, row) < 0)
    return chosen, left_over


@kernel
def _vote(
    starts: Ints, rows: Ints, label: Ints, confidence: Floats, default: Floats, n_rows: int
) -> tuple[Floats, Floats]:
    votes, best = np.zeros((n_rows, len(default))), np.zeros((n_rows, len(default)))
    for rule in range(len(label)):
        for row in rows[starts[rule] : starts[rule + 1]]:
            votes[row, label[rule]] += confidence[rule]
            best[row, label[rule]] = max(best[row, label[rule]], confidence[rule])
    sureness = np.empty(n_rows)
    for row in range(n_rows):
        if _leader(votes, row) < 0:
            for k in range(len(default)):
                votes[row, k] = best[row, k] = default[k]
        sureness[row], total = best[row, _leader(votes, row)], 0.0
        for k in range(len(default)):
            total += votes[row, k]
        for k in range(len(default)):
            votes[row, k] /= total
    return votes, sureness

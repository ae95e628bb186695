"""C5.0's boosting and winnowing, as section 14.6 of Kuhn and Johnson (2013) describes them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from circumflex.core.arrays import Bools, Floats, Ints
from circumflex.core.dataset import Dataset
from circumflex.core.prediction import Prediction
from circumflex.learners.rules.class_rules import ClassRules
from circumflex.learners.rules.conditions import by_column, weighed_rows
from circumflex.learners.rules.gain_ratio import GainRatioGrower
from circumflex.learners.trees.routing import descend
from circumflex.learners.trees.tree import Tree

Member = Tree | ClassRules

_UNPRUNED = np.array([-np.inf])
#: Boosting ends with a trial that misclassifies less weight than this.
_LEAST_ERROR = 0.1
#: It ends before one that misclassifies this share, whose vote would only drown the others.
_USELESS = 0.48


@dataclass
class Course:
    """One run of boosting: what is asked of it, and the members that it has so far."""

    as_rules: bool
    allowed: Bools
    trials: int
    members: list[Member] = field(default_factory=list)


class Booster:
    """Boosts trees or rule sets on one table."""

    def __init__(self, data: Dataset, min_cases: int, confidence: float) -> None:
        self.data, self.settings = weighed_rows(data), (min_cases, confidence)
        self.grower = GainRatioGrower(self.data, *self.settings)
        self.columns = by_column(self.data.x)
        ordered = np.sort(self.columns, axis=1)
        n_cuts = (ordered[:, 1:] > ordered[:, :-1]).sum(axis=1).clip(1)
        self.bits = np.log2(len(ordered)) + 1 + np.log2(n_cuts) / 2

    def run(self, courses: Sequence[Course]) -> None:
        """Give each course its members. They advance together, which is quicker than in turn."""
        x, y = self.data.x, np.array(self.data.y)
        going = [(course, np.array(self.data.weights_or_ones)) for course in courses]
        while going:
            trees = self.grower.grow_each(
                np.array([weights for _, weights in going]),
                np.array([course.allowed for course, _ in going]),
            )
            last, going = going, []
            for (course, weights), tree in zip(last, trees, strict=True):
                member: Member = tree
                if course.as_rules:
                    member = ClassRules.of_tree(tree, self.columns, y, weights, self.bits)
                wrong = judge(member, x, self.columns)[0].argmax(axis=1) != y
                error, total = weights @ wrong, weights.sum()
                if error < _USELESS * total or not course.members:
                    course.members.append(member)
                if _LEAST_ERROR <= error < _USELESS * total and len(course.members) < course.trials:
                    going.append((course, reweigh(weights, wrong)))

    def winnow(self, seed: int) -> Bools:
        """The columns that a tree on half of the rows uses, and that help it on the other half.

        All are kept if a tree without the others does worse there.
        """
        everything = np.ones(self.data.n_columns, bool)
        first = _half(self.data, seed)
        if first.all() or not first.any():
            return everything
        half, other = (self.data.take(np.flatnonzero(rows)) for rows in (first, ~first))
        grower, x = GainRatioGrower(half, *self.settings), other.x.copy()

        def grown(allowed: Bools) -> Tree:
            return grower.grow_each(half.weights_or_ones[None], allowed[None])[0]

        def errors(tree: Tree) -> float:
            wrong = tree.value.argmax(axis=1)[_leaves(tree, x)] != other.y
            return round(float(other.weights_or_ones @ wrong), 9)

        tree, kept = grown(everything), ~everything
        baseline = errors(tree)
        for column in np.unique(tree.column):
            x[:, column] = np.nan
            kept[column] = errors(tree) >= baseline
            x[:, column] = other.x[:, column]
        return kept if kept.any() and errors(grown(kept)) <= baseline else everything


def reweigh(weights: Floats, wrong: Bools) -> Floats:
    """Move weight to the `wrong` rows in equal parts, halfway to their having half of it all."""
    error, total = weights @ wrong, weights.sum()
    moved = (total / 2 - error) / 2
    lighter = weights * (1 - moved / (total - error))
    return np.asarray(np.where(wrong, weights + moved / wrong.sum(), lighter))


def judge(member: Member, x: Floats, columns: Floats) -> tuple[Floats, Floats]:
    """A member's class probabilities for each row, and its confidence in the likeliest class."""
    if isinstance(member, ClassRules):
        return member.vote(columns)
    shares = (member.value + member.value[0] / member.weight[0]) / (member.weight[:, None] + 1)
    leaves = _leaves(member, x)
    return shares[leaves], shares.max(axis=1)[leaves]


def predict_trials(members: Sequence[Member], data: Dataset, trials: Sequence[int]) -> Prediction:
    """What the first members predict, for each number of `trials`. Each votes its confidence."""
    columns, rows = by_column(data.x), np.arange(len(data))
    wanted = [min(each, len(members)) for each in trials]
    votes, found = np.zeros((len(data), max(data.outcome.n_classes, 2))), {}
    for number, member in enumerate(members[: max(wanted)], start=1):
        shares, confidence = judge(member, data.x, columns)
        votes[rows, shares.argmax(axis=1)] += confidence
        if number in wanted:
            found[number] = shares if number == 1 else votes / votes.sum(axis=1, keepdims=True)
    stacked = np.array([found[number] for number in wanted])
    return Prediction.from_probabilities(stacked[..., : data.outcome.n_classes])


def _leaves(tree: Tree, x: Floats) -> Ints:
    return np.asarray(
        descend(x, tree.rules, tree.child, tree.weight, tree.strength, _UNPRUNED, 0)[0]
    )


def _half(data: Dataset, seed: int) -> Bools:
    """A random half of each class, which keeps the rows of a group together."""
    _, first, unit_of = np.unique(data.units, return_index=True, return_inverse=True)
    order = np.lexsort((np.random.default_rng(seed).random(len(first)), data.y[first]))
    return np.asarray(order.argsort()[unit_of] % 2 == 0)

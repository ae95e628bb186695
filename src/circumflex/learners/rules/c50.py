"""C5.0: a tree or a set of rules, which may be boosted.

Rules are made from a tree as in Quinlan (1993, chapter 5; 1995). Boosting and winnowing are as
section 14.6 of Kuhn and Johnson (2013) describes them.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from circumflex.core import expressing, graph
from circumflex.core.arrays import Bools, Floats, Ints
from circumflex.core.dataset import Dataset
from circumflex.core.errors import count, listing
from circumflex.core.expressing import Answer, Row
from circumflex.core.graph import Expression, where
from circumflex.core.method import parameter
from circumflex.core.model import FitOptions, Prediction
from circumflex.core.state import require, require_array, storable
from circumflex.learners.base import Classifier
from circumflex.learners.compiled import inner_kernel, kernel
from circumflex.learners.rules.conditions import (
    ONE_FAILURE,
    Conditions,
    by_column,
    count_failures,
    distinct_weighted_rows,
    indicator_columns,
    spell_condition,
)
from circumflex.learners.rules.gain_ratio import GainRatioGrower
from circumflex.learners.trees.expressing import TreeExpresser
from circumflex.learners.trees.tree import Tree, first_above
from circumflex.resampling.drawing import folds_within_fit

_MOST_LINES_PRINTED = 400

#: Conditions are redundant, so that a rule costs only this share of the bits that spell it.
_RULE_COST = 0.23
_MOST_PASSES = 10

#: Boosting ends with a trial that misclassifies less weight than this.
_LEAST_ERROR = 0.1
#: It ends before one that misclassifies this share, whose vote would only drown the others.
_USELESS = 0.48


@storable("c50")
class C50Classifier(Classifier):
    """Up to `trials` trees or rule sets, each of which attends to the last one's mistakes.

    >>> model = C50Classifier(model="rules").fit(np.arange(20)[:, None], ["a"] * 8 + ["b"] * 12)
    >>> print(model.rules()[0])
    Rule 1 (8): a, confidence 0.900
      if x1 < 7.5
    Rule 2 (12): b, confidence 0.929
      if x1 >= 7.5
    Otherwise: b
    """

    takes_missing_values = True

    trials: int = parameter(1, "Most rounds of boosting", low=1, high=100)
    model: str = parameter("tree", "Trees, or sets of rules", choices=("tree", "rules"))
    winnow: bool = parameter(False, "Whether to drop unhelpful columns first")
    min_cases: int = parameter(2, "Fewest rows on each side of a split", low=1)
    confidence: float = parameter(
        0.25, "R's CF: the smaller, the more is pruned", above=0, high=0.5
    )
    random_state: Any = parameter(0)

    members_: list[Member]
    #: The columns that winnowing left.
    allowed_: Bools
    is_flag_: Bools

    def learn(self, data: Dataset, options: FitOptions) -> None:
        booster = C50Booster(data, self.min_cases, self.confidence)
        allowed = booster.winnow(options.seed) if self.winnow else np.ones(data.n_columns, bool)
        run = BoostingRun(self.model == "rules", allowed, self.trials)
        booster.boost([run])
        self.members_, self.allowed_, self.is_flag_ = (
            run.members,
            allowed,
            indicator_columns(data.x),
        )

    def predict_dataset(self, data: Dataset) -> Prediction:
        return predict_trials(self.members_, data, [self.trials])[0]

    def express(self, row: Row) -> Answer:
        votes = [_express_vote(member, row) for member in self.members_[: self.trials]]
        shares = votes[0][0]
        if len(votes) > 1:
            by_class = zip(*(cast for _, cast in votes), strict=True)
            shares = expressing.shares_of([expressing.total(each) for each in by_class])
        return row.answer(shares[: self.outcome_.n_classes])

    def describe(self) -> str:
        n_members, kind = len(self.members_), "rule set" if self.model == "rules" else "tree"
        lines = [f"C5.0 model for {self.outcome_.name}: {count(n_members, kind)}"]
        if n_members < self.trials:
            lines.append(
                f"Boosting stopped short of {self.trials} trials, at one that made no error or "
                "got half of the weight wrong."
            )
        if self.winnow:
            kept = [self.columns_[at].name for at in np.flatnonzero(self.allowed_)]
            lines.append(
                f"Winnowing kept {'every column' if self.allowed_.all() else listing(kept)}."
            )
        lines.append("(n/m) is the weight of the rows covered, and of those misclassified.")
        for number, text in enumerate(self.rules(), start=1):
            lines.append("")
            if n_members > 1:
                lines.append(f"Trial {number}")
            lines += text.split("\n")
        if (more := len(lines) - _MOST_LINES_PRINTED) > 0:
            lines[_MOST_LINES_PRINTED:] = [f"... and {more:,} more lines, which rules() gives."]
        return "\n".join(lines)

    def rules(self) -> list[str]:
        """Each trial's tree or rule set, in words."""
        return [
            "\n".join(self._tree(each) if isinstance(each, Tree) else self._rule_set(each))
            for each in self.members_
        ]

    def check_state(self) -> None:
        width, n_classes = len(self.columns_), max(self.outcome_.n_classes, 2)
        require(1 <= len(self.members_) <= self.trials, "the trials")
        require(self.allowed_.shape == self.is_flag_.shape == (width,), "the columns' summaries")
        for each in self.members_:
            if isinstance(each, ClassRules):
                require(each.conditions.fits(width) and len(each.default) == n_classes, "the rules")
            else:
                each.check_sizes(width, n_classes)

    def _tree(self, tree: Tree) -> Iterator[str]:
        waiting = [(0, -1, "Every row")]
        while waiting:
            node, depth, condition = waiting.pop()
            line = f"{'|   ' * depth}{condition}"
            if not tree.child[node]:
                label = self.outcome_.classes[
                    (tree.value[node] + tree.value[0] / tree.weight[0]).argmax()
                ]
                yield f"{line}: {label} {_tally(tree.weight[node], tree.risk[node])}"
                continue
            if node:
                yield line
            column, cut = tree.nodes.columns[node], first_above(tree.nodes.values[node])
            for above in (True, False):
                words = spell_condition(self.columns_[column], cut, above, self.is_flag_[column])
                waiting.append((tree.child[node] + above, depth + 1, words))

    def _rule_set(self, rules: ClassRules) -> Iterator[str]:
        classes, confidence = self.outcome_.classes, rules.confidence
        for number, rule in enumerate(np.lexsort((-confidence, rules.label)).tolist(), start=1):
            yield (
                f"Rule {number} {_tally(rules.covered[rule], rules.wrong[rule])}: "
                f"{classes[rules.label[rule]]}, confidence {confidence[rule]:.3f}"
            )
            for at, words in enumerate(rules.conditions.spell(rule, self.columns_, self.is_flag_)):
                yield f"  {'and' if at else 'if'} {words}"
        yield f"Otherwise: {classes[rules.default.argmax()]}"


def _tally(covered: float, wrong: float) -> str:
    covered, wrong = round(covered, 1), round(wrong, 1)
    return f"({covered:.10g}/{wrong:.10g})" if wrong else f"({covered:.10g})"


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

    def express(self, x: Sequence[Expression]) -> tuple[list[Expression], list[Expression]]:
        """The class shares, and that confidence for the winning class, with 0 for the others."""
        tests = self.conditions.express(x)
        is_covered, votes, best = graph.any_of(tests), [], []
        for code, default in enumerate(self.default):
            rules = np.flatnonzero(self.label == code)
            own = [where(tests[rule], self.confidence[rule], 0) for rule in rules]
            votes.append(where(is_covered, expressing.total(own), default))
            best.append(where(is_covered, graph.call("greatest", 0, *own), default))
        winner = expressing.argmax(votes)
        cast = [where(winner.equals(code), each, 0) for code, each in enumerate(best)]
        return expressing.shares_of(votes), cast

    def check_state(self) -> None:
        shape = (len(self.conditions),)
        require_array(self.label, np.int64, shape, "the rules' classes")
        require_array(self.covered, np.float64, shape, "the votes")
        require_array(self.wrong, np.float64, shape, "the votes")
        require_array(self.default, np.float64, (None,), "the votes")
        require(np.isin(self.label, range(len(self.default))).all(), "the rules' classes")


#: One trial of a boosted model.
Member = Tree | ClassRules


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
                if failures[row] < 2 * ONE_FAILURE:
                    error = weights[row] * (y[row] != label[rule])
                    if failures[row]:
                        more[failures[row] - ONE_FAILURE] += weights[row]
                        more_wrong[failures[row] - ONE_FAILURE] += error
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


@inner_kernel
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
    winning_confidence = np.empty(n_rows)
    for row in range(n_rows):
        if _leader(votes, row) < 0:
            for k in range(len(default)):
                votes[row, k] = best[row, k] = default[k]
        winning_confidence[row], total = best[row, _leader(votes, row)], 0.0
        for k in range(len(default)):
            total += votes[row, k]
        for k in range(len(default)):
            votes[row, k] /= total
    return votes, winning_confidence


@dataclass
class BoostingRun:
    """One run of boosting: what is asked of it, and the members that it has so far."""

    as_rules: bool
    allowed: Bools
    trials: int
    members: list[Member] = field(default_factory=list)


class C50Booster:
    """Boosts trees or rule sets on one table."""

    def __init__(self, data: Dataset, min_cases: int, confidence: float) -> None:
        self.data, self.settings = distinct_weighted_rows(data), (min_cases, confidence)
        self.grower = GainRatioGrower(self.data, *self.settings)
        self.columns = by_column(self.data.x)
        ordered = np.sort(self.columns, axis=1)
        n_cuts = (ordered[:, 1:] > ordered[:, :-1]).sum(axis=1).clip(1)
        self.bits = np.log2(len(ordered)) + 1 + np.log2(n_cuts) / 2

    def boost(self, runs: Sequence[BoostingRun]) -> None:
        """Give each run its members. They advance together, which is quicker than in turn."""
        x, y = self.data.x, np.array(self.data.y)
        going = [(run, np.array(self.data.weights_or_ones)) for run in runs]
        while going:
            trees = self.grower.grow_each(
                np.array([weights for _, weights in going]),
                np.array([run.allowed for run, _ in going]),
            )
            last, going = going, []
            for (run, weights), tree in zip(last, trees, strict=True):
                member: Member = tree
                if run.as_rules:
                    member = ClassRules.of_tree(tree, self.columns, y, weights, self.bits)
                wrong = _vote_of(member, x, self.columns)[0].argmax(axis=1) != y
                error, total = weights @ wrong, weights.sum()
                if error < _USELESS * total or not run.members:
                    run.members.append(member)
                if _LEAST_ERROR <= error < _USELESS * total and len(run.members) < run.trials:
                    going.append((run, reweigh(weights, wrong)))

    def winnow(self, seed: int) -> Bools:
        """The columns that a tree on half of the rows uses, and that help it on the other half.

        All are kept if a tree without the others does worse there.
        """
        everything = np.ones(self.data.n_columns, bool)
        first = folds_within_fit(self.data.units, self.data.y, 2, seed) == 0
        if first.all() or not first.any():
            return everything
        half, other = (self.data.take(np.flatnonzero(rows)) for rows in (first, ~first))
        grower, x = GainRatioGrower(half, *self.settings), other.x.copy()

        def grown(allowed: Bools) -> Tree:
            return grower.grow_each(half.weights_or_ones[None], allowed[None])[0]

        def errors(tree: Tree) -> float:
            wrong = tree.value.argmax(axis=1)[tree.nodes.leaves(x)[0]] != other.y
            return round(float(other.weights_or_ones @ wrong), 9)

        tree, kept = grown(everything), ~everything
        baseline = errors(tree)
        for column in np.unique(tree.nodes.columns[tree.nodes.is_split]):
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


def _vote_of(member: Member, x: Floats, columns: Floats) -> tuple[Floats, Floats]:
    """A member's class probabilities for each row, and its confidence in the likeliest class."""
    if isinstance(member, ClassRules):
        return member.vote(columns)
    shares = _smoothed_shares(member)
    leaves = member.nodes.leaves(x)[0]
    return shares[leaves], shares.max(axis=1)[leaves]


def _express_vote(member: Member, row: Row) -> tuple[list[Expression], list[Expression]]:
    """A member's class probabilities, and its confidence in each class: 0 in all but one."""
    if isinstance(member, ClassRules):
        return member.express(row.values)
    shares, expresser = _smoothed_shares(member), TreeExpresser(member.nodes, row.values)
    cast = shares * np.eye(shares.shape[1])[shares.argmax(axis=1)]
    return [expresser.sum(each) for each in shares.T], [expresser.sum(each) for each in cast.T]


def _smoothed_shares(tree: Tree) -> Floats:
    return np.asarray((tree.value + tree.value[0] / tree.weight[0]) / (tree.weight[:, None] + 1))


def predict_trials(members: Sequence[Member], data: Dataset, trials: Sequence[int]) -> Prediction:
    """What the first members predict, for each number of `trials`. Each votes its confidence."""
    columns, rows = by_column(data.x), np.arange(len(data))
    wanted = [min(each, len(members)) for each in trials]
    votes, found = np.zeros((len(data), max(data.outcome.n_classes, 2))), {}
    for number, member in enumerate(members[: max(wanted)], start=1):
        shares, confidence = _vote_of(member, data.x, columns)
        votes[rows, shares.argmax(axis=1)] += confidence
        if number in wanted:
            found[number] = shares if number == 1 else votes / votes.sum(axis=1, keepdims=True)
    stacked = np.array([found[number] for number in wanted])
    return Prediction.from_probabilities(stacked[..., : data.outcome.n_classes])

"""C5.0: a tree or a set of rules, which may be boosted."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from sklearn.base import ClassifierMixin

from circumflex.core.arrays import Bools
from circumflex.core.dataset import Dataset
from circumflex.core.errors import count, listing
from circumflex.core.model import FitOptions
from circumflex.core.prediction import Prediction
from circumflex.core.state import require, storable
from circumflex.learners.base import Learner
from circumflex.learners.rules.boosting import Booster, Course, Member, predict_trials
from circumflex.learners.rules.class_rules import ClassRules
from circumflex.learners.rules.conditions import flags, spell_condition
from circumflex.learners.trees.tree import Tree

_MOST_LINES_PRINTED = 400


@storable("c50")
class C50Classifier(ClassifierMixin, Learner):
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

    members_: list[Member]
    #: The columns that winnowing left.
    allowed_: Bools
    is_flag_: Bools

    def __init__(
        self,
        trials: int = 1,
        model: str = "tree",
        winnow: bool = False,
        min_cases: int = 2,
        confidence: float = 0.25,
        random_state: int | None = 0,
    ) -> None:
        self.trials, self.model, self.winnow = trials, model, winnow
        self.min_cases, self.confidence, self.random_state = min_cases, confidence, random_state

    def learn(self, data: Dataset, options: FitOptions) -> None:
        booster = Booster(data, self.min_cases, self.confidence)
        allowed = booster.winnow(options.seed) if self.winnow else np.ones(data.n_columns, bool)
        course = Course(self.model == "rules", allowed, self.trials)
        booster.run([course])
        self.members_, self.allowed_, self.is_flag_ = course.members, allowed, flags(data.x)

    def predict_dataset(self, data: Dataset) -> Prediction:
        return predict_trials(self.members_, data, [self.trials])[0]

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
            lines += ["", *[f"Trial {number}"] * (n_members > 1), *text.split("\n")]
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
                require(isinstance(each, Tree) and each.value.shape[1] == n_classes, "a tree")
                require(((each.column >= 0) & (each.column < width)).all(), "a tree's columns")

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
            column, cut = tree.column[tree.first_rule[node]], tree.cut[tree.first_rule[node]]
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

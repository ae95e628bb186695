"""Single trees and rule sets: `rpart`, `rpart2`, `ctree`, `cubist` and `C5.0`."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd

from circumflex.core.arrays import Floats
from circumflex.core.dataset import Dataset
from circumflex.core.method import CLASSIFICATION, REGRESSION, Params, Range, Ranges, cross
from circumflex.core.model import FitOptions, Prediction
from circumflex.learners.rules.c50 import BoostingRun, C50Booster, C50Classifier, predict_trials
from circumflex.learners.rules.cubist import CubistRegressor
from circumflex.learners.trees.cart import (
    Cart,
    CartClassifier,
    CartRegressor,
    cp_table,
    cut_at_depth,
)
from circumflex.learners.trees.inference import (
    InferenceClassifier,
    InferenceRegressor,
    InferenceTree,
)
from circumflex.methods.base import LearnerMethod

_DEEPEST = 30


class Rpart(LearnerMethod):
    """A classification or regression tree (CART), grown and pruned as R's rpart does.

    It splits on categories as they are, and sends a row with a missing value down a surrogate
    split. The default grid is the largest values in the cp table of a full tree, and one tree
    serves them all. The largest is taken just low enough to keep the first split. Importance is
    the gain of a predictor's splits, surrogates included.

    Unlike rpart, it keeps rows in which every predictor is missing, and does not count rows of
    weight zero. With three or more classes and over 16 categories in a node, it orders the
    categories by the first principal component of their class shares instead of trying every
    parting. A predictor with over 16 categories must gain more than noise would among so many, and
    is a surrogate only if the table has five rows to each.
    """

    name = "rpart"
    label = "CART"
    learners = CartClassifier, CartRegressor
    simplest_by = ("-cp", "max_depth", "-min_bucket", "-min_split")
    shared = ("cp",)
    weights = missing_values = categories = True

    def default_grid(self, data: Dataset, length: int, fixed: Params) -> list[Params]:
        if "cp" in fixed:
            return [{}]
        values = self._cp_values(data, fixed)
        if len(values) < length:
            values = np.unique(np.linspace(0, values[0], length))
        return cross(cp=values[:length].tolist())

    def ranges(self, data: Dataset, fixed: Params) -> Ranges:
        return {"cp": self._cp_values(data, fixed).tolist()}

    def predict_group(
        self, train: Dataset, test: Dataset, candidates: Sequence[Params], options: FitOptions
    ) -> Prediction:
        values = [params["cp"] for params in candidates]
        learner: Cart = self.build(candidates[0] | {"cp": min(values)}, train.outcome.task)
        tree, _ = learner.grow(train, new_x=test.x)
        return tree.predict(test, values)

    def _cp_values(self, data: Dataset, fixed: Params) -> Floats:
        """The values of cp at which a full tree changes, largest first.

        At the first, all the rows give no split, though resamples often give one and score well.
        It is lowered by a hair, so that the final tree has that split too.
        """
        values: Floats = _full_cp_table(data, fixed)["CP"].to_numpy(copy=True)
        values[0] *= 1 - 1e-9
        return values


class Rpart2(LearnerMethod):
    """The tree of `rpart`, tuned by `max_depth`. The default grid is caret's: the first numbers of
    splits in the cp table of a full tree. One tree serves every depth.

    Each depth scores as a tree that was grown to that depth, which is also the final model. caret
    scores only the largest depth of a grid that way, so its figures for the others differ.
    """

    name, label = "rpart2", "CART"
    learners = CartClassifier, CartRegressor
    parameters = Cart.parameters("max_depth", "cp", "min_split", "min_bucket")
    search_space = {"max_depth": Range(1, _DEEPEST, log=True)}
    simplest_by = ("max_depth", *Rpart.simplest_by)
    shared = ("max_depth",)
    weights = missing_values = categories = True

    def default_grid(self, data: Dataset, length: int, fixed: Params) -> list[Params]:
        if "max_depth" in fixed:
            return [{}]
        n_splits = np.unique(_full_cp_table(data, fixed)["nsplit"].to_numpy().clip(1, _DEEPEST)[1:])
        return cross(max_depth=n_splits[:length].tolist() or [1])

    def predict_group(
        self, train: Dataset, test: Dataset, candidates: Sequence[Params], options: FitOptions
    ) -> Prediction:
        depths = [params["max_depth"] for params in candidates]
        learner = self.build(candidates[0] | {"max_depth": max(depths)}, train.outcome.task)
        tree, _ = learner.grow(train, new_x=test.x)
        return Prediction.stack(
            [cut_at_depth(tree, depth).predict(test, [learner.cp])[0] for depth in depths]
        )


class Ctree(LearnerMethod):
    """A conditional inference tree, as R's party grows it: a test picks each split's predictor.

    The default grid takes `min_criterion` from 0.99 down to 0.01, and one tree serves them all.
    It splits on categories as they are, and a row with a missing value goes with the majority.
    Weights count within each test, but unlike in R they do not add to its number of rows.
    Importance is by held-out permutation.
    """

    name, label = "ctree", "Conditional inference tree"
    learners = InferenceClassifier, InferenceRegressor
    search_space = {"min_criterion": Range(0, 1)}
    simplest_by = ("-min_criterion", "max_depth", "-min_bucket")
    shared = ("min_criterion",)
    weights = missing_values = categories = True

    def default_grid(self, data: Dataset, length: int, fixed: Params) -> list[Params]:
        return cross(min_criterion=np.linspace(0.99, 0.01, length).round(10).tolist())

    def predict_group(
        self, train: Dataset, test: Dataset, candidates: Sequence[Params], options: FitOptions
    ) -> Prediction:
        cutoffs = [params["min_criterion"] for params in candidates]
        lowest = candidates[0] | {"min_criterion": min(cutoffs)}
        learner: InferenceTree = self.build(lowest, train.outcome.task)
        return learner.grow(train).predict(test, cutoffs)


class Cubist(LearnerMethod):
    """Cubist: rules that each have a linear model, read off a model tree. Each member of a
    committee makes up for the last one's errors, and the nearest training rows then correct the
    committee's mean. The default grid crosses 1, 10 and 20 `committees` with 0, 5 and 9
    `neighbors`, and one committee serves them all. The final model prints its rules.

    It follows the published descriptions, so its scores are near those of R's Cubist (within
    8% in the recorded cases), but its rules differ and are often more. Where its models have over
    20 terms, the members after the first are pruned more lightly.
    A missing value counts as its column's mean. With `neighbors`, the
    model holds the training rows. Importance is by held-out permutation.
    """

    name, label = "cubist", "Cubist"
    learners = (CubistRegressor,)
    search_space = {"committees": Range(1, 100), "neighbors": Range(0, 9)}
    simplest_by = ("committees", "neighbors", "extrapolation")
    shared = ("committees", "neighbors")
    tasks = REGRESSION
    weights = missing_values = True

    def default_grid(self, data: Dataset, length: int, fixed: Params) -> list[Params]:
        return cross(committees=[1, 10, 20], neighbors=[0, 5, 9])

    def predict_group(
        self, train: Dataset, test: Dataset, candidates: Sequence[Params], options: FitOptions
    ) -> Prediction:
        largest = {name: max(params[name] for params in candidates) for name in self.shared}
        learner = CubistRegressor(**candidates[0] | largest).fit_dataset(train, options)
        return learner.predict_each(
            test, [(params["committees"], params["neighbors"]) for params in candidates]
        )


class C50(LearnerMethod):
    """C5.0: a tree split by gain ratio and pruned pessimistically, or the rules that it boils down
    to, boosted for up to `trials` rounds. `winnow` first drops the columns that do not help a tree
    on half of the rows. The default grid crosses both models, with and without winnowing, with 1,
    10, 20 and so on trials, and one run of boosting serves every number. The final model prints
    its trees or rules.

    It follows the published descriptions, so its scores are near those of R's C50, but its trees
    are not always the same. Categories become indicators, as with caret's formulas. A missing
    value takes a tree's heavier branch, and meets no condition of a rule. Pruning never lifts a
    subtree into its parent's place. Importance is by held-out permutation.
    """

    name, label = "C5.0", "C5.0"
    learners = (C50Classifier,)
    search_space = {"trials": Range(1, 100), "model": ["tree", "rules"], "winnow": [False, True]}
    simplest_by = ("trials", "-model", "-winnow", "-min_cases", "confidence")
    shared = ("trials", "model", "winnow")
    tasks = CLASSIFICATION
    weights = missing_values = True

    def default_grid(self, data: Dataset, length: int, fixed: Params) -> list[Params]:
        trials = [1, *range(10, 101, 10)][:length]
        return cross(trials=trials, model=["tree", "rules"], winnow=[False, True])

    def predict_group(
        self, train: Dataset, test: Dataset, candidates: Sequence[Params], options: FitOptions
    ) -> Prediction:
        booster = C50Booster(train, candidates[0]["min_cases"], candidates[0]["confidence"])
        everything = winnowed = np.ones(train.n_columns, bool)
        if any(params["winnow"] for params in candidates):
            winnowed = booster.winnow(options.seed)
        # Winnowing that drops nothing needs no run of its own.
        wanted: dict[tuple[bool, bool], dict[int, int]] = {}
        for at, params in enumerate(candidates):
            key = params["model"] == "rules", params["winnow"] and not winnowed.all()
            wanted.setdefault(key, {})[at] = params["trials"]
        runs = [
            BoostingRun(as_rules, winnowed if winnows else everything, max(trials.values()))
            for (as_rules, winnows), trials in wanted.items()
        ]
        booster.boost(runs)
        answers: dict[int, Prediction] = {}
        for run, trials in zip(runs, wanted.values(), strict=True):
            found = predict_trials(run.members, test, list(trials.values()))
            answers |= {at: found[position] for position, at in enumerate(trials)}
        return Prediction.stack([answers[at] for at in range(len(candidates))])


def _full_cp_table(data: Dataset, fixed: Params) -> pd.DataFrame:
    """That of a tree which is not pruned. It predicts no rows, so it needs few surrogates."""
    tree, _ = Rpart().build(fixed | {"cp": 0.0}, data.outcome.task).grow(data, new_x=data.x[:0])
    return cp_table(tree, 0.0)

"""Quinlan's rule models: the methods `cubist` and `C5.0`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from circumflex.core.dataset import Dataset
from circumflex.core.method import (
    CLASSIFICATION,
    REGRESSION,
    Method,
    Parameter,
    Params,
    Range,
    Ranges,
    cross,
)
from circumflex.core.model import FitOptions
from circumflex.core.outcome import Task
from circumflex.core.prediction import Prediction
from circumflex.learners.rules.boosting import Booster, Course, predict_trials
from circumflex.learners.rules.c50 import C50Classifier
from circumflex.learners.rules.cubist import CubistRegressor

_MODELS = ("tree", "rules")


class Cubist(Method):
    """Cubist: rules that each have a linear model, read off a model tree. Each member of a
    committee makes up for the last one's errors, and the nearest training rows then correct the
    committee's mean. The default grid crosses 1, 10 and 20 `committees` with 0, 5 and 9
    `neighbors`, and one committee serves them all. The final model prints its rules.

    It follows the published descriptions, so its scores are near those of R's Cubist (within
    8% in the recorded cases), but its rules differ and are often more.
    A missing value counts as its column's mean. With `neighbors`, the
    model holds the training rows. Importance is by held-out permutation.
    """

    name, label = "cubist", "Cubist"
    parameters = (
        Parameter("committees", 1, "Number of rule sets that are averaged", int, 1, 100),
        Parameter("neighbors", 0, "Number of training rows that correct a prediction", int, 0, 9),
        Parameter(
            "extrapolation",
            1.0,
            "How far a rule may predict past its rows' outcomes, as a share of their range",
            float,
            low=0,
        ),
    )
    shared = ("committees", "neighbors")
    tasks = REGRESSION
    weights = missing_values = True

    def build(self, params: Params, task: Task) -> CubistRegressor:
        return CubistRegressor(**params)

    def default_grid(self, data: Dataset, length: int, fixed: Params) -> list[Params]:
        return cross(committees=[1, 10, 20], neighbors=[0, 5, 9])

    def ranges(self, data: Dataset, fixed: Params) -> Ranges:
        return {"committees": Range(1, 100), "neighbors": Range(0, 9)}

    def complexity(self, params: Params) -> tuple[Any, ...]:
        return params["committees"], params["neighbors"], params["extrapolation"]

    def predict_group(
        self, train: Dataset, test: Dataset, candidates: Sequence[Params], options: FitOptions
    ) -> Prediction:
        largest = {name: max(params[name] for params in candidates) for name in self.shared}
        learner = self.build(candidates[0] | largest, "regression").fit_dataset(train, options)
        return learner.predict_each(
            test, [(params["committees"], params["neighbors"]) for params in candidates]
        )


class C50(Method):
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
    parameters = (
        Parameter("trials", 1, "Most rounds of boosting", int, 1, 100),
        Parameter("model", "tree", "Trees, or sets of rules", str, choices=_MODELS),
        Parameter("winnow", False, "Whether to drop unhelpful columns first", bool),
        Parameter("min_cases", 2, "Fewest rows on each side of a split", int, low=1),
        Parameter(
            "confidence", 0.25, "R's CF: the smaller, the more is pruned", float, high=0.5, above=0
        ),
    )
    shared = ("trials", "model", "winnow")
    tasks = CLASSIFICATION
    weights = missing_values = True

    def build(self, params: Params, task: Task) -> C50Classifier:
        return C50Classifier(**params)

    def default_grid(self, data: Dataset, length: int, fixed: Params) -> list[Params]:
        trials = [1, *range(10, 101, 10)][:length]
        return cross(trials=trials, model=_MODELS, winnow=[False, True])

    def ranges(self, data: Dataset, fixed: Params) -> Ranges:
        return {"trials": Range(1, 100), "model": list(_MODELS), "winnow": [False, True]}

    def complexity(self, params: Params) -> tuple[Any, ...]:
        own = params["trials"], params["model"] == "tree", not params["winnow"]
        return *own, -params["min_cases"], params["confidence"]

    def predict_group(
        self, train: Dataset, test: Dataset, candidates: Sequence[Params], options: FitOptions
    ) -> Prediction:
        booster = Booster(train, candidates[0]["min_cases"], candidates[0]["confidence"])
        everything = winnowed = np.ones(train.n_columns, bool)
        if any(params["winnow"] for params in candidates):
            winnowed = booster.winnow(options.seed)
        # Winnowing that drops nothing needs no run of its own.
        wanted: dict[tuple[bool, bool], dict[int, int]] = {}
        for at, params in enumerate(candidates):
            key = params["model"] == "rules", params["winnow"] and not winnowed.all()
            wanted.setdefault(key, {})[at] = params["trials"]
        courses = [
            Course(as_rules, winnowed if winnows else everything, max(trials.values()))
            for (as_rules, winnows), trials in wanted.items()
        ]
        booster.run(courses)
        answers: dict[int, Prediction] = {}
        for course, trials in zip(courses, wanted.values(), strict=True):
            found = predict_trials(course.members, test, list(trials.values()))
            answers |= {at: found[position] for position, at in enumerate(trials)}
        return Prediction.stack([answers[at] for at in range(len(candidates))])

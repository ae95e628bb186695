"""Tiny training runs that between them try every pair of features that can work together.

Methods and steps come from the registry, so a new one joins by being registered. Set `LAWS_SEED`
to try other pairings and other tables.
"""

import itertools
import os
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

import circumflex as cx
from circumflex.methods.registry import BUILT_IN, get_method
from circumflex.preprocess.recipe import STEPS
from tests.encoders import spelled_step
from tests.support import QUICK, is_installed

SEED = int(os.environ.get("LAWS_SEED", 0))
N_ROWS = 90
LEVELS = ["low", "middle", "high"]
CLASSES = ("two classes", "many classes", "ordered classes")
TIMES_TO_EVENT = ("survival", "delayed entry", "competing risks")
SMALL = {"n_trees": 8, "n_bags": 2, "nrounds": 5, "iterations": 5, "repeats": 2, "max_iter": 20}


def table(n_rows, seed):
    """Every column that some case needs. Other seeds are later in time, and have other people."""
    rng = np.random.default_rng([SEED, seed])
    rows = pd.DataFrame(rng.uniform(1, 5, (n_rows, 3)), columns=["a", "b", "exposure"])
    place = rows.index + seed * N_ROWS
    colour = rng.permutation(np.resize(["red", "green", "blue"], n_rows))
    score = rows["a"] - rows["b"] / 2 + (colour == "red") / 2
    noisy = score + rng.normal(size=n_rows)
    words = rng.choice(["good", "bad", "late", "cheap", "parcel", "very"], (n_rows, 6))
    rows = rows.assign(
        colour=colour,
        amount=noisy + 9,
        count=rng.poisson(rows["exposure"] * np.exp(score / 2)),
        event=np.where(noisy > noisy.quantile(0.65), "left", "stayed"),
        kind=pd.qcut(noisy, 3, labels=LEVELS).astype(str),
        days=rng.exponential(np.exp(3 - score / 2)),
        died=(rng.random(n_rows) < 0.7).astype(int),
        weight=rng.uniform(0.5, 2, n_rows),
        site=[f"site {at // 6}" for at in place],
        week=pd.Timestamp("2024-01-01") + pd.to_timedelta(7 * (place // 3), "D"),
        born=pd.Timestamp("1990-01-01") + pd.to_timedelta(rng.integers(0, 4000, n_rows), "D"),
        review=[f"{' '.join(some)} signed{at}" for at, some in zip(place, words, strict=True)],
        shop=[f"shop{at}" if at % 9 == 0 else f"chain{at % 2}" for at in place],
        amount_before=score + 9 + rng.normal(size=n_rows) / 2,
        count_before=rows["exposure"] * 2,
        event_before=rng.uniform(0.1, 0.9, n_rows),
        kind_before=rng.choice(LEVELS, n_rows),
        ward=rng.permutation(np.resize(["north", "south"], n_rows)),
    )
    ending = rows["died"] * np.where(rng.random(n_rows) < 0.3, 2, 1)
    return rows.assign(ending=ending, entered=rows["days"] * rng.uniform(-1, 0.6, n_rows).clip(0))


@dataclass(frozen=True)
class Outcome:
    kind: str
    left: str
    column: str
    keywords: dict = field(default_factory=dict)
    offset: str = ""


OUTCOMES = {
    "number": Outcome("regression", "amount", "amount"),
    "logarithm": Outcome("regression", "log(amount)", "amount"),
    "rate": Outcome(
        "regression", "count", "count", {"task": "regression"}, "offset(log(exposure))"
    ),
    "two": Outcome("two classes", "event", "event"),
    "many": Outcome("many classes", "kind", "kind"),
    "ordered": Outcome("ordered classes", "kind", "kind", {"levels": LEVELS}),
    "quantiles": Outcome("quantiles", "amount", "amount", {"quantiles": [0.2, 0.5, 0.8]}),
    "survival": Outcome("survival", "Surv(days, died)", "days"),
    "entry": Outcome("delayed entry", "Surv(entered, days, died)", "days"),
    "competing": Outcome("competing risks", "Surv(days, ending)", "days", {"positive": 1}),
}
ROLES = (
    "no role",
    "weights",
    "groups",
    "time",
    "baseline",
    "copies",
    "rare labels",
    "spline",
    "strata",
)
#: The column that a step has nothing to do without.
STEP_COLUMNS = {"dateParts": "born", "tfidf": "review", "embed": "review"}


@dataclass(frozen=True)
class Case:
    outcome: str
    composition: str
    role: str
    method: str
    step: str

    def __str__(self):
        return "-".join(vars(self).values()).replace(" ", "_")

    @property
    def kind(self):
        return OUTCOMES[self.outcome].kind

    @property
    def terms(self):
        if get_method(self.method).max_predictors:
            return ["a"]
        more = [STEP_COLUMNS.get(self.step), "shop" if self.role == "rare labels" else None]
        return ["a", "b", "colour", *filter(None, more)]

    @property
    def formula(self):
        outcome = OUTCOMES[self.outcome]
        terms = [
            "rcs(log(a), 3)" if self.role == "spline" else "a",
            *self.terms[1:],
            outcome.offset,
        ]
        terms += ["strata(ward)"] * (self.role == "strata")
        return f"{outcome.left} ~ {' + '.join(filter(None, terms))}"

    def rows(self, n_rows=N_ROWS, seed=0):
        rows = table(n_rows, seed)
        if self.step.endswith("Impute"):
            rows.loc[4::11, "a"] = np.nan
        if self.step == "unknown":
            rows.loc[4::11, "colour"] = np.nan
        if self.role == "copies":
            rows = pd.concat([rows, rows[: n_rows // 6]], ignore_index=True)
        return rows

    @property
    def keywords(self):
        """Those that say what the rows mean."""
        outcome = OUTCOMES[self.outcome]
        roles = {"weights": "weight", "groups": "site", "time": "week"}
        roles |= {"baseline": f"{outcome.column}_before", "monotone": {"a": 1, "b": -1}}
        return outcome.keywords | {name: roles[name] for name in roles if name == self.role}

    @property
    def model(self):
        """The keywords for a quick fit of the method."""
        names = {parameter.name for parameter in get_method(self.method).parameters}
        params = {name: SMALL[name] for name in SMALL if name in names} | QUICK.get(self.method, {})
        if self.step == "multipleImpute":
            params["multipleImpute.n_imputations"] = 3
        step = None if self.step == "no step" else spelled_step(self.step)
        return {"params": params, "preprocess": step}

    def train(self, rows, **keywords):
        keywords = self.keywords | {"n_jobs": 1, "control": folds()} | keywords
        return COMPOSITIONS[self.composition].make(self, rows, keywords)


def folds(**more):
    return cx.TrainControl("cv", number=2, **more)


def plain(case, rows, keywords, **more):
    return cx.train(
        case.formula,
        rows,
        **{"method": case.method, "tune_length": 1} | case.model | keywords | more,
    )


def partner(case):
    """A quick method that is unlike most, for the same kind of outcome."""
    return (dict.fromkeys(TIMES_TO_EVENT, "coxph") | {"quantiles": "rq"}).get(case.kind, "glmnet")


def stacked(case, rows, keywords, finish=lambda fit: fit):
    steps = case.model["preprocess"]
    other = cx.train(case.formula, rows, partner(case), preprocess=steps, tune_length=1, **keywords)
    return cx.stack({"first": finish(plain(case, rows, keywords)), "second": other})


def compared(case, rows, keywords):
    other = {"method": partner(case), "preprocess": case.model["preprocess"]}
    methods = {"first": {"method": case.method, **case.model}, "second": other}
    return cx.compare(case.formula, rows, methods, tune_length=1, **keywords).best


def searched(case, rows, keywords):
    """The two searches differ only in what they propose, so they take turns."""
    if ROLES.index(case.role) % 2:
        return cx.safs(case.formula, rows, case.method, iters=2, **case.model, **keywords)
    return cx.gafs(case.formula, rows, case.method, iters=1, pop_size=2, **case.model, **keywords)


def bagged_stack(case, rows, keywords):
    method = cx.bag(cx.stack({"first": case.method, "second": "null"}), 1)
    return plain(case, rows, keywords, method=method)


def sampled(keywords):
    return keywords | {"control": folds(sampling="down")}


def takes_any(method):
    return True


def has_probabilities(method):
    return method.probabilities


def can_be_wrapped(method):
    return method.uses_predictors and "n_bags" not in {each.name for each in method.parameters}


def is_quick(method):
    """For a composition that fits its method many times over."""
    return method.name in ("lm", "glm", "lda", "polr", "rq", "coxph", "multinom")


@dataclass(frozen=True)
class Composition:
    """`kinds` are the kinds of outcome that it is for, and `takes` tells the methods."""

    make: Callable
    kinds: tuple = ("regression", *CLASSES, "quantiles", *TIMES_TO_EVENT)
    takes: Callable = takes_any
    options: tuple | None = None


COMPOSITIONS = {
    "plain": Composition(plain, options=()),
    "tuned": Composition(lambda c, rows, k: plain(c, rows, k, tune_length=2)),
    "random search": Composition(
        lambda c, rows, k: plain(c, rows, k, tune_length=2, control=folds(search="random"))
    ),
    "bag": Composition(
        lambda c, rows, k: plain(c, rows, k, method=cx.bag(c.method, 2)), takes=can_be_wrapped
    ),
    "rfe": Composition(
        lambda c, rows, k: cx.rfe(c.formula, rows, c.method, sizes=[1, 2], **c.model, **k),
        takes=can_be_wrapped,
    ),
    "sbf": Composition(
        lambda c, rows, k: cx.sbf(c.formula, rows, c.method, p_value=0.5, **c.model, **k),
        takes=can_be_wrapped,
    ),
    "subset search": Composition(searched, takes=is_quick),
    "bagged stack": Composition(bagged_stack, takes=is_quick),
    "compare": Composition(compared),
    "stack": Composition(stacked, takes=has_probabilities),
    "auto": Composition(
        lambda c, rows, k: cx.auto(c.formula, rows, n_candidates=3, **k),
        takes=lambda method: method.name == "glmnet" or method.name == "rq",
    ),
    "bounds": Composition(
        lambda c, rows, k: plain(c, rows, k, control=folds(prediction_bounds=(True, True))),
        ("regression", "quantiles"),
    ),
    "sampling": Composition(
        lambda c, rows, k: plain(c, rows, sampled(k)), CLASSES, options=("--sampling", "down")
    ),
    "calibrated": Composition(
        lambda c, rows, k: plain(c, rows, k).calibrated(),
        (*CLASSES, *TIMES_TO_EVENT),
        has_probabilities,
        ("--calibrate", "logistic"),
    ),
    "threshold": Composition(
        lambda c, rows, k: plain(c, rows, sampled(k)).with_threshold(costs=(1, 3)),
        ("two classes",),
        has_probabilities,
        ("--sampling", "down", "--threshold", "costs=1,3"),
    ),
    "adjusted stack": Composition(
        lambda c, rows, k: stacked(c, rows, sampled(k), cx.TrainedModel.calibrated).calibrated(),
        CLASSES,
        has_probabilities,
    ),
}
METHODS = [name for name in BUILT_IN if is_installed(name)]
MIXING_STEPS = ("pca", "ica", "spatialSign")


#: Few methods and steps can keep `monotone=`, so it has cases of its own.
MONOTONE = [
    Case("two", "auto", "monotone", "lightgbm", "no step"),
    Case("logarithm", "rfe", "monotone", "gbm", "YeoJohnson"),
    Case("quantiles", "bag", "monotone", "lightgbm", "medianImpute"),
]


def can_work(case):
    """By what each part declares. The laws also check that the other pairs are refused."""
    method, composition = get_method(case.method), COMPOSITIONS[case.composition]
    kinds = {case.kind, "many classes"} if case.kind == "ordered classes" else {case.kind}
    selects = case.composition in ("rfe", "sbf", "subset search")
    return (
        bool(kinds & set(method.tasks))
        and case.kind in composition.kinds
        and composition.takes(method)
        and (method.weights or case.role != "weights")
        and (method.offset or case.outcome != "rate")
        and (case.role != "baseline" or case.kind not in TIMES_TO_EVENT)
        and (case.role != "strata" or (case.kind in TIMES_TO_EVENT and method.strata))
        and not (selects and case.step in MIXING_STEPS)
    )


def is_sensible(case):
    """Left out are cases that a tiny table cannot bear, and those that would add nothing."""
    method = get_method(case.method)
    adds_columns = case.step in STEP_COLUMNS or case.role in ("rare labels", "spline")
    # QDA refuses collinear columns, and the classes' shares add up to 1.
    adds_columns |= case.step == "target" and case.kind != "two classes"
    return (
        (case.method != "glm.nb" or case.outcome == "rate")
        and not (method.max_predictors and case.step not in ("no step", "center", "scale"))
        and not (case.method == "qda" and (adds_columns or case.step in ("unknown", "other")))
        and not (method.max_predictors and case.role == "spline")
        and (case.composition != "auto" or case.step in ("no step", "medianImpute", *STEP_COLUMNS))
    )


def pairs_of(case):
    """Every pair of the outcome, the composition and the role. Each method meets each kind of
    outcome that it can predict, and each step meets the kinds that differ most for it.
    """
    named = [(name, getattr(case, name)) for name in ("outcome", "composition", "role")]
    broad_kind = "classes" if case.kind in CLASSES else case.kind
    broad_kind = "survival" if case.kind in TIMES_TO_EVENT else broad_kind
    pairs = {*itertools.combinations(named, 2), (case.step, broad_kind)}
    if case.composition != "auto":
        declared = case.kind in get_method(case.method).tasks
        pairs.add((case.method, case.kind if declared else "many classes"))
    return pairs


def covering_cases():
    """Greedily, from a shuffle of all that can work, until no pair is left."""
    rng, steps = np.random.default_rng(SEED), ["no step", *STEPS]
    every = [
        Case(*four, steps[rng.integers(len(steps))])
        for four in itertools.product(OUTCOMES, COMPOSITIONS, ROLES, METHODS)
    ]
    every += [
        Case(outcome, "auto", role, method, step)
        for outcome, role, method in itertools.product(OUTCOMES, ROLES, ("glmnet", "rq"))
        for step in ("no step", "medianImpute", *STEP_COLUMNS)
    ]
    shuffled = (every[at] for at in rng.permutation(len(every)))
    candidates = {case: pairs_of(case) for case in shuffled if can_work(case) and is_sensible(case)}
    covered, chosen = set(), []
    for least_new in range(5, 0, -1):
        for case, pairs in candidates.items():
            if len(pairs - covered) >= least_new:
                covered |= pairs
                chosen.append(case)
    return chosen + MONOTONE

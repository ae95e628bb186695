"""For the authors of methods: testing one against what it declares."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from circumflex.core.arrays import Array, Floats
from circumflex.core.dataset import Column, Dataset
from circumflex.core.errors import CircumflexError
from circumflex.core.method import Method, Params
from circumflex.core.model import FitOptions, Model, Prediction
from circumflex.core.notes import cause_of
from circumflex.core.outcome import Outcome, OutcomeKind, OutcomeRequest
from circumflex.core.running import collect_notes
from circumflex.core.seeds import digest
from circumflex.engine.workers import isolated
from circumflex.methods.registry import get_method
from circumflex.outcomes.classes import Classes, OrderedClasses
from circumflex.outcomes.numbers import Numbers, Quantiles
from circumflex.outcomes.series import Series
from circumflex.outcomes.survival import Survival
from circumflex.storage.packing import Packer, Unpacker, foreign_types

__all__ = ["MethodCheckError", "check_method"]

_N_ROWS, _N_TRAINING, _N_SERIES = 150, 120, 3
_OPTIONS = FitOptions(seed=7)
_TOLERANCE = 1e-6


def _classes(
    *labels: str, kind: type[Classes] = Classes
) -> Callable[[Floats], tuple[Outcome, Array]]:
    return lambda score: (kind("y", labels), score.argsort().argsort() * len(labels) // _N_ROWS)


def _survival(
    is_late: bool = False, competes: bool = False
) -> Callable[[Floats], tuple[Outcome, Array]]:
    def make(score: Floats) -> tuple[Outcome, Array]:
        """Rounded, so that some times tie."""
        rng = np.random.default_rng(1)
        time, ended = np.exp(score / 3), rng.uniform(0.5, 4, len(score))
        status = (time <= ended) * rng.choice([1, 1, 2 if competes else 1], len(score))
        values = pd.DataFrame({"time": np.minimum(time, ended).round(2), "event": status})
        if is_late:
            values.insert(0, "start", values["time"] * rng.choice([0, 0.5], len(score)))
        return Survival.read(OutcomeRequest(values, "y", (), positive=1))

    return make


#: For each kind, an outcome and its `y`, from a noisy score of the predictors.
_OUTCOMES: dict[OutcomeKind, Callable[[Floats], tuple[Outcome, Array]]] = {
    # Above zero, so that a method for counts or amounts can take it.
    "regression": lambda score: (Numbers("y"), score - score.min() + 1),
    "two classes": _classes("a", "b"),
    "many classes": _classes("a", "b", "c"),
    "ordered classes": _classes("a", "b", "c", kind=OrderedClasses),
    "quantiles": lambda score: (Quantiles("y"), score),
    "survival": _survival(),
    "delayed entry": _survival(is_late=True),
    "competing risks": _survival(competes=True),
    "competing risks with delayed entry": _survival(is_late=True, competes=True),
    "forecast": lambda score: (Series("y", horizon=_N_ROWS, season=4), score - score.min() + 1),
}


class MethodCheckError(CircumflexError, AssertionError):
    """A method does not do what it declares."""


def check_method(method: Any, params: Params | None = None) -> None:
    """Test a method on small made-up data, for each task that it declares.

    The checks are: the shape of its answers; probabilities that sum to 1 and agree with the
    class; survival curves; weights; missing values; seeds; shared against separate fits; the round
    trip through a model file's state; one predictor; one row; and that it leaves its data alone. A
    `MethodCheckError` lists those that failed. `params` fixes parameters, as in `train`.

    >>> import circumflex as cx
    >>> cx.testing.check_method("lm")
    """
    found, fixed, failures = get_method(method), params or {}, []
    with isolated(), collect_notes():
        for problem in found.tasks_with(fixed):
            for name, check in _CHECKS.items():
                try:
                    check(_Case(found, problem, fixed))
                except Exception as error:
                    failures.append(f"{name} ({problem}): {cause_of(error)}")
    if failures:
        raise MethodCheckError("\n  ".join([f"The method '{found.name}' failed:", *failures]))


class _Case:
    """Made-up rows for one task, and the method's candidates for them."""

    def __init__(self, method: Method, problem: OutcomeKind, fixed: Params, width: int = 4) -> None:
        self.method, self.rng = method, np.random.default_rng(0)
        x = self.rng.uniform(-2, 2, (_N_ROWS, min(width, method.max_predictors or width)))
        columns = [Column(f"x{at}", sources=(f"x{at}",)) for at in range(x.shape[1])]
        if method.categories and len(columns) > 1:
            x[:, -1] = np.floor(x[:, -1] + 2)
            columns[-1] = replace(columns[-1], kind="category", levels=tuple("pqrs"))
        outcome, y = _OUTCOMES[problem](2 * x[:, 0] + x[:, -1] + self.rng.normal(size=_N_ROWS))
        data = Dataset(x, tuple(columns), y, outcome)
        if isinstance(outcome, Series):
            periods, series = np.divmod(np.arange(_N_ROWS), _N_SERIES)
            data = replace(data, series=series, time=periods.astype(np.float64))
        self.train = data.take(np.arange(_N_TRAINING))
        self.test = data.take(np.arange(_N_TRAINING, _N_ROWS)).without_outcome()
        grid = method.default_grid(self.train, 2, fixed) or [{}]
        self.candidates = [method.complete(candidate | fixed) for candidate in grid]

    def fit(self, data: Dataset | None = None) -> Model:
        return self.method.fit(self.train if data is None else data, self.candidates[-1], _OPTIONS)

    def predict(self, data: Dataset | None = None) -> Prediction:
        return self.fit(data).predict_dataset(self.test)


def _expect(condition: object, otherwise: str) -> None:
    if not condition:
        raise CircumflexError(otherwise)


def _same(one: Prediction, other: Prediction, tolerance: float = _TOLERANCE) -> bool:
    return one.arrays.keys() == other.arrays.keys() and all(
        np.allclose(array, other.arrays[name], tolerance, tolerance)
        for name, array in one.arrays.items()
    )


def _answers(case: _Case) -> None:
    values, n_classes = case.predict().values, case.train.outcome.n_classes
    _expect(values.shape == (len(case.test),), "it must give one value per row")
    _expect(np.isfinite(values).all(), "some predictions are not finite")
    _expect(not n_classes or np.isin(values, range(n_classes)).all(), "some classes are unknown")


def _probabilities(case: _Case) -> None:
    n_classes = case.train.outcome.n_classes
    if not n_classes or not case.method.probabilities:
        return
    prediction = case.predict()
    if (shares := prediction.probabilities) is None:
        raise CircumflexError("it gives none. Set probabilities = False")
    _expect(shares.shape == (len(case.test), n_classes), "it must give one per row and class")
    _expect((shares >= 0).all() and np.allclose(shares.sum(axis=1), 1), "they do not sum to 1")
    if case.method.likeliest_class_wins or n_classes == 2:
        chosen = shares[np.arange(len(shares)), prediction.values]
        _expect(np.allclose(chosen, shares.max(axis=1)), "the predicted class is not the likeliest")
    unasked = replace(_OPTIONS, probabilities=False)
    plain = case.method.predict_group(case.train, case.test, case.candidates[-1:], unasked)
    _expect((plain.values[0] == prediction.values).all(), "asking for them changes the classes")


def _curves(case: _Case) -> None:
    outcome = case.train.outcome
    if not isinstance(outcome, Survival):
        return
    model = case.fit()
    prediction = model.predict_dataset(case.test)
    curves = prediction.arrays.get("survival", np.empty(0))
    shape = len(case.test), len(outcome.times)
    _expect(curves.shape == shape, "it must give one per row and time")
    falls = np.diff(curves, prepend=1, append=0) <= _TOLERANCE
    _expect(falls.all(), "they must fall from 1 to 0")
    fine = outcome.asking("survival", np.linspace(0, outcome.horizon, 1001))
    dense = model.predict_dataset(replace(case.test, outcome=fine)).arrays["survival"]
    at_its_times = dense.shape[1] == len(fine.times)
    _expect(at_its_times, "they must be at the times that the rows' outcome has")
    shares = prediction.values / outcome.horizon
    _expect(np.allclose(dense.mean(axis=1), shares, atol=0.01), "a value must be its curve's area")


def _quantiles(case: _Case) -> None:
    if not isinstance(outcome := case.train.outcome, Quantiles):
        return
    found = case.predict().arrays.get("quantiles", np.empty(0))
    shape = len(case.test), len(outcome.quantiles)
    _expect(found.shape == shape, "it must give one per row and quantile")
    _expect((np.diff(found) >= 0).all(), "they cross")


def _weights(case: _Case) -> None:
    # A method for series may leave the weights to the scores.
    if case.method.weights and case.train.series is None:
        y = case.train.outcome.main_part(case.train.y)
        heavy = np.where(y > np.quantile(y, 0.4), 1.0, 20.0)
        even, tilted = (
            case.predict(replace(case.train, weights=weights))
            for weights in (np.ones(len(heavy)), heavy)
        )
        _expect(not _same(even, tilted), "they change nothing. Set weights = False")


def _missing_values(case: _Case) -> None:
    if case.method.missing_values:
        case.train, case.test = (
            data.with_x(np.where(case.rng.random(data.x.shape) < 0.1, np.nan, data.x))
            for data in (case.train, case.test)
        )
        _answers(case)
        _shared_fits(case)


def _seeds(case: _Case) -> None:
    _expect(_same(case.predict(), case.predict(), 0), "one seed gave two different fits")


def _shared_fits(case: _Case) -> None:
    groups: dict[str, list[Params]] = {}
    for candidate in case.candidates:
        groups.setdefault(digest(case.method.fit_key(candidate)), []).append(candidate)
    for group in groups.values():
        shared = case.method.predict_group(case.train, case.test, group, _OPTIONS)
        for position, candidate in enumerate(group):
            alone = case.method.fit(case.train, candidate, _OPTIONS).predict_dataset(case.test)
            agree = _same(shared[position], alone)
            _expect(agree, f"they differ from a separate fit at {candidate}")


def _round_trip(case: _Case) -> None:
    model, packer = case.fit(), Packer()
    state = packer.pack(model)
    arrays = [array.copy(order="K") for array in packer.arrays]
    rebuilt = Unpacker(arrays, packer.foreign, foreign_types(packer.foreign)).unpack(state)
    before, after = (each.predict_dataset(case.test) for each in (model, rebuilt))
    _expect(_same(before, after, tolerance=0), "the rebuilt model predicts otherwise")


def _one_predictor(case: _Case) -> None:
    tuned = {name for each in case.method.default_grid(case.train, 2, {}) for name in each}
    fixed = {name: value for name, value in case.candidates[-1].items() if name not in tuned}
    _answers(_Case(case.method, case.train.outcome.kind, fixed, width=1))


def _one_row(case: _Case) -> None:
    model = case.fit()
    together = model.predict_dataset(case.test)
    for row in range(3):
        alone = model.predict_dataset(case.test.take(np.array([row])))
        _expect(_same(alone, together[[row]]), "a row alone is predicted otherwise than in a batch")


def _data_left_alone(case: _Case) -> None:
    before = digest(case.train.x, case.train.y, case.test.x)
    case.predict()
    _expect(before == digest(case.train.x, case.train.y, case.test.x), "it changed its input")


_CHECKS: dict[str, Callable[[_Case], None]] = {
    "predictions": _answers,
    "probabilities": _probabilities,
    "survival curves": _curves,
    "quantiles": _quantiles,
    "weights": _weights,
    "missing values": _missing_values,
    "seeds": _seeds,
    "shared fits": _shared_fits,
    "round trip": _round_trip,
    "one predictor": _one_predictor,
    "one row": _one_row,
    "data": _data_left_alone,
}

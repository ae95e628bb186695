"""Fitting an experiment's steps and models, without doing any part twice."""

from __future__ import annotations

import threading
from collections import OrderedDict
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError
from circumflex.core.method import Params
from circumflex.core.model import FitOptions, Model
from circumflex.core.running import collect_notes, note
from circumflex.core.seeds import derive_seed, digest
from circumflex.core.step import Step
from circumflex.tuning.chain import Bounds, Chain, apply_steps
from circumflex.tuning.experiment import WHOLE, Experiment


class UnusableRows(CircumflexError):
    """Training rows that no fit could take."""


@dataclass(frozen=True)
class Prepared:
    """One resample, after the steps."""

    steps: list[Step]
    train: Dataset
    test: Dataset
    null: Model
    bounds: Bounds
    notes: list[str]


@dataclass
class _Slot:
    lock: threading.Lock = field(default_factory=threading.Lock)
    prepared: Prepared | None = None


class Workspace:
    """Prepares resamples for the jobs of one experiment, and keeps the latest few."""

    def __init__(self, experiment: Experiment, kept: int = 2) -> None:
        self.experiment = experiment
        self.kept = kept
        self._lock = threading.Lock()
        self._slots: OrderedDict[Any, _Slot] = OrderedDict()
        self._whole: OrderedDict[Any, _Slot] = OrderedDict()
        self._constant: tuple[list[Step], Dataset] | None = None

    def prepare(self, resample: int, settings: Params) -> Prepared:
        # The whole table has its own slot, so that the refit finds what the checks prepared.
        slots, kept = (self._whole, 1) if resample < 0 else (self._slots, self.kept)
        key = (max(resample, WHOLE), digest(settings) if settings else None)
        with self._lock:
            slot = slots.setdefault(key, _Slot())
            while len(slots) > kept:
                slots.popitem(last=False)
        with slot.lock:
            if slot.prepared is None:
                slot.prepared = self._prepare(key[0], settings)
        for message in slot.prepared.notes:
            note(message)
        return slot.prepared

    def options(self, resample: int, candidate: Params, threads: int = 1) -> FitOptions:
        """The seed depends on nothing but the root seed, the resample and the fit key."""
        experiment = self.experiment
        key = experiment.method.fit_key(experiment.params(candidate))
        seed = derive_seed(experiment.seed, max(resample, WHOLE), key)
        return FitOptions(seed, threads, experiment.needs_probabilities)

    def fit(self, candidate: Params, resample: int = WHOLE, threads: int = 1) -> Chain:
        """One candidate's chain, fitted to a resample's training rows or to all."""
        prepared = self.prepare(resample, self.experiment.settings(candidate))
        options = replace(self.options(resample, candidate, threads), probabilities=True)
        params = self.experiment.params(candidate)
        model = self.experiment.method.fit(prepared.train, params, options)
        return Chain(prepared.steps, prepared.train.columns, model, prepared.null, prepared.bounds)

    def release(self) -> None:
        """Free the resamples' rows."""
        with self._lock:
            self._slots.clear()

    def _constant_part(self) -> tuple[list[Step], Dataset]:
        """The leading steps that learn nothing, applied once to every row."""
        with self._lock:
            if self._constant is None:
                steps = self.experiment.recipe.steps({})
                leading = next((i for i, step in enumerate(steps) if step.learns), len(steps))
                self._constant = self._learn(steps[:leading], self.experiment.data, WHOLE)
            return self._constant

    def _prepare(self, resample: int, settings: Params) -> Prepared:
        constant, data = self._constant_part()
        split = None if resample == WHOLE else self.experiment.resamples[resample]
        given = data if split is None else data.take(split.train)
        remaining = self.experiment.recipe.steps(settings)[len(constant) :]
        with collect_notes() as notes:
            steps, train = self._learn(remaining, given, resample)
            if split is None and self.experiment.resamples.method != "boot632":
                test = train if self.experiment.resamples.method == "oob" else train.take(_NO_ROWS)
            else:
                test = data if split is None else data.take(split.test)
                test = apply_steps(steps, test.without_outcome())
        null = given.outcome.null_model(given)
        if self.experiment.sampling:
            # The shares get shifted back with every other probability.
            null = replace(null, shares=train.outcome.null_model(train).shares)  # type: ignore
        return Prepared(constant + steps, train, test, null, self._bounds(given), notes)

    def _learn(self, steps: list[Step], data: Dataset, resample: int) -> tuple[list[Step], Dataset]:
        fitted = []
        for step in steps:
            seed = derive_seed(self.experiment.seed, resample, step.name)
            step, data = step.fit_transform(data, seed)
            fitted.append(step)
            if faults := data.spell_faults():
                raise UnusableRows(f"Some training rows cannot be used: {faults}.")
        return fitted, data

    def _bounds(self, train: Dataset) -> Bounds:
        low, high = self.experiment.bounds
        return (
            float(train.y.min() if low is True else -np.inf if low is None else low),
            float(train.y.max() if high is True else np.inf if high is None else high),
        )


_NO_ROWS = np.empty(0, dtype=np.int64)

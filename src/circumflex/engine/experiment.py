"""A pipeline on given rows and resamples, and the steps' work that its fits share."""

from __future__ import annotations

import threading
from collections import OrderedDict
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

import numpy as np

from circumflex.core.arrays import Ints
from circumflex.core.dataset import Dataset
from circumflex.core.method import Params
from circumflex.core.notes import REFIT
from circumflex.core.running import clock, collect_notes, note
from circumflex.core.seeds import digest
from circumflex.core.shared_work import part_of
from circumflex.core.state import storable
from circumflex.core.step import Step
from circumflex.pipeline.pipeline import WHOLE, Context, Pipeline, Prepared, fit_steps
from circumflex.pipeline.predictor import Predictor, apply_steps
from circumflex.resampling.splits import Resamples

_NO_ROWS = np.empty(0, dtype=np.int64)


@storable("experiment")
@dataclass(frozen=True, eq=False)
class Experiment:
    """Everything that decides what a candidate will predict for held-out rows.

    `data` holds the user's own columns. Without `needs_outputs`, a method for which probabilities
    cost extra may leave them out. The resamples in `scores_training_rows` predict those too.
    In a resample, a method that can stop early does so after `fit_seconds`.
    """

    data: Dataset
    resamples: Resamples
    pipeline: Pipeline
    seed: int = 0
    needs_outputs: bool = False
    scores_training_rows: tuple[int, ...] = ()
    fit_seconds: float | None = None

    @property
    def out_of_bag(self) -> bool:
        """Whether there is one fit, to all rows, whose members predict those they never saw."""
        return self.resamples.method == "oob"

    @property
    def n_resamples(self) -> int:
        return 1 if self.out_of_bag else len(self.resamples)

    @property
    def pooled(self) -> bool:
        """Whether all held-out predictions are scored together, rather than by resample."""
        return self.resamples.pooled or self.out_of_bag

    def resample_name(self, resample: int) -> str:
        if resample == WHOLE:
            return REFIT
        return "OOB" if self.out_of_bag else self.resamples.layout.name(resample)

    def rows(self, resample: int) -> tuple[Ints, Ints]:
        """The positions of the training rows, and of the held-out ones."""
        if resample == WHOLE or self.out_of_bag:
            everything = np.arange(len(self.data))
            return everything, _NO_ROWS if resample == WHOLE else everything
        return self.resamples.layout.rows(resample)

    def context(self, resample: int, threads: int = 1) -> Context:
        deadline = None if resample == WHOLE else self.fit_seconds and clock() + self.fit_seconds
        return Context(self.seed, WHOLE if self.out_of_bag else resample, threads, deadline)

    def fit(self, candidate: Params, resample: int = WHOLE, threads: int = 1) -> Predictor:
        """The candidate, fitted to a resample's training rows, with no step fitted twice."""
        pipeline = self.pipeline.with_params(candidate)
        prepared, _ = self.cache.prepared(resample, pipeline)
        return pipeline.fit_prepared(prepared, self.context(resample, threads))

    @cached_property
    def cache(self) -> StepCache:
        return StepCache(self)

    def release(self) -> None:
        """Free the rows that the steps have made."""
        vars(self).pop("cache", None)

    def __getstate__(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}


@dataclass
class _Slot:
    lock: threading.Lock = field(default_factory=threading.Lock)
    content: tuple[Prepared, Dataset] | None = None


class StepCache:
    """The latest `size` resamples after the steps, and the leading steps that all can share."""

    def __init__(self, experiment: Experiment) -> None:
        self.experiment, self.size = experiment, 1
        self._lock = threading.Lock()
        self._resamples: OrderedDict[Any, _Slot] = OrderedDict()
        self._whole: OrderedDict[Any, _Slot] = OrderedDict()
        self._leading: tuple[list[Step], list[Dataset], list[str]] | None = None
        self._latest: tuple[int, tuple[Dataset, Dataset]] | None = None

    def prepared(self, resample: int, pipeline: Pipeline) -> tuple[Prepared, Dataset]:
        """The training rows, and the rows to predict: the held-out ones, then any trained on."""
        # The whole table has its own slot, so that the refit finds what the checks prepared.
        slots, size = (self._whole, 1) if resample == WHOLE else (self._resamples, self.size)
        options = pipeline.step_options
        with self._lock:
            slot = slots.setdefault((resample, digest(options) if options else None), _Slot())
            while len(slots) > size:
                slots.popitem(last=False)
        with slot.lock:
            if slot.content is None:
                slot.content = self._prepare(resample, pipeline)
        for message in slot.content[0].notes:
            note(message)
        return slot.content

    def forget_resamples(self) -> None:
        with self._lock:
            self._resamples.clear()
            self._latest = None

    def _prepare(self, resample: int, pipeline: Pipeline) -> tuple[Prepared, Dataset]:
        experiment = self.experiment
        train, asked = experiment.rows(resample)
        if resample in experiment.scores_training_rows:
            asked = np.append(asked, np.unique(train))
        steps, stages, notes = self._leading_steps()
        whole = resample == WHOLE or experiment.out_of_bag
        fails = (at for at, step in enumerate(steps) if not step.holds_for(stages[at], train))
        n_shared = len(steps) if whole else next(fails, len(steps))
        data, context = stages[n_shared], experiment.context(resample)
        training, held_out = self._parted(resample, data, None if whole else train, asked)
        prepared = pipeline.prepare(training, context, steps[:n_shared])
        with collect_notes() as more:
            rows = apply_steps(prepared.steps[n_shared:], held_out)
        prepared.notes.extend([*notes, *more] if resample == WHOLE else more)
        return prepared, rows

    def _parted(
        self, resample: int, data: Dataset, train: Ints | None, asked: Ints
    ) -> tuple[Dataset, Dataset]:
        """The same objects for each of the steps' options in turn, so that they can share work."""
        if (latest := self._latest) is not None and latest[0] == resample:
            return latest[1]
        parts = data if train is None else part_of(data, train), data.take(asked).without_outcome()
        self._latest = (resample, parts) if self.experiment.pipeline.recipe.parameters else None
        return parts

    def _leading_steps(self) -> tuple[list[Step], list[Dataset], list[str]]:
        """Those that seldom learn anything, fitted to all rows, and the rows around each."""
        with self._lock:
            if self._leading is None:
                fitted, stages = list[Step](), [self.experiment.data]
                with collect_notes() as notes:
                    for step in self.experiment.pipeline.recipe.steps({}):
                        if step.learns:
                            break
                        done, data = fit_steps([step], stages[-1], self.experiment.context(WHOLE))
                        fitted, stages = fitted + done, [*stages, data]
                self._leading = fitted, stages, notes
            return self._leading

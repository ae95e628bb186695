"""A pipeline on given rows and resamples, the jobs that fit it, and the work that they share."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from circumflex.core.arrays import Ints
from circumflex.core.dataset import Dataset
from circumflex.core.method import Params
from circumflex.core.model import FitOptions, Prediction
from circumflex.core.notes import REFIT, Cause, Note, cause_of
from circumflex.core.running import clock, collect_notes, collect_report, note
from circumflex.core.seeds import digest
from circumflex.core.state import storable
from circumflex.core.step import Step
from circumflex.pipeline.adjustment import Adjustment
from circumflex.pipeline.pipeline import WHOLE, Pipeline, Prepared, fit_steps
from circumflex.pipeline.predictor import Predicted, Predictor, apply_steps, predict_usable_rows
from circumflex.resampling.control import TrainControl
from circumflex.resampling.schemes import make_resamples
from circumflex.resampling.splits import ListedRows, Resamples, Split

#: For a fit that needs held-out rows, and was given no resamples that could serve.
OWN_FOLDS = 5
_NO_ROWS = np.empty(0, dtype=np.int64)


@storable("experiment")
@dataclass(frozen=True, eq=False)
class Experiment:
    """Everything that decides what a candidate will predict for held-out rows.

    `data` holds the user's own columns. The `adjustments` follow the pipeline, and are learned
    from its held-out predictions. Unless they or `needs_outputs` ask for probabilities, a method
    may leave those out. The resamples in `scores_training_rows` predict those rows too. In a
    resample, a method that can stop early does so after `fit_seconds`.
    """

    data: Dataset
    resamples: Resamples
    pipeline: Pipeline
    adjustments: list[Adjustment] = field(default_factory=list)
    seed: int = 0
    needs_outputs: bool = False
    scores_training_rows: tuple[int, ...] = ()
    fit_seconds: float | None = None

    def on(self, resamples: Resamples) -> Experiment:
        """The same on other resamples, of which it predicts the held-out rows alone."""
        return replace(self, resamples=resamples, scores_training_rows=())

    def on_splits(self, splits: list[Split]) -> Experiment:
        n_rows = len(self.data)
        return self.on(Resamples(ListedRows.of(splits, n_rows), n_rows, "cv", "Given rows"))

    def on_own_folds(self, n_folds: int = OWN_FOLDS) -> Experiment:
        return self.on(own_folds(self.data, self.seed, n_folds))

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

    def seed_number(self, resample: int) -> int:
        """What stands for the resample in its seeds. The out-of-bag fit is the final one."""
        return WHOLE if self.out_of_bag else resample

    def fit_options(self, resample: int, threads: int = 1, outputs: bool = True) -> FitOptions:
        outputs = outputs or any(each.needs_outputs for each in self.adjustments)
        deadline = None
        if self.fit_seconds and resample != WHOLE:
            deadline = clock() + self.fit_seconds
        return FitOptions(self.seed, threads, outputs, deadline)

    def fit(self, candidate: Params, resample: int = WHOLE, threads: int = 1) -> Predictor:
        """The candidate, fitted to a resample's training rows, with no step fitted twice."""
        pipeline = self.pipeline.with_params(candidate)
        prepared, _ = self.cache.prepared(resample, pipeline)
        options = self.fit_options(resample, threads)
        return pipeline.fit_prepared(prepared, options, self.seed_number(resample))

    @cached_property
    def cache(self) -> StepCache:
        return StepCache(self)

    def release(self) -> None:
        """Free the rows that the steps have made."""
        vars(self).pop("cache", None)

    def __getstate__(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}


def own_folds(data: Dataset, seed: int, n_folds: int = OWN_FOLDS) -> Resamples:
    """Folds that keep together groups, and the copies of a row that a bootstrap drew."""
    if data.kept_whole is None and len(data.distinct()[0]) < len(data):
        data = replace(data, together=data.units)
    control = TrainControl("cv", number=min(n_folds, most_folds(data)))
    return make_resamples(control, data, data.time, seed)


def no_resamples(data: Dataset) -> Resamples:
    return make_resamples(TrainControl("none"), data, None, 0)


def most_folds(data: Dataset) -> int:
    n_units = len(np.unique(data.units))
    return n_units if data.time is None else min(n_units, len(np.unique(data.time)) - 1)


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
        self._leading: tuple[list[Step], list[Dataset], list[Cause | str]] | None = None
        self._latest: tuple[int, tuple[Dataset, Dataset]] | None = None
        self._completed: tuple[Sequence[Params], list[Params]] = (), []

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

    def method_params(self, candidates: Sequence[Params]) -> list[Params]:
        """Those of each candidate. A group's jobs share its candidates, so the latest are kept."""
        known, completed = self._completed
        if known is not candidates:
            pipeline = self.experiment.pipeline
            completed = [pipeline.with_params(each).method_params for each in candidates]
            self._completed = candidates, completed
        return [dict(each) for each in completed]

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
        shared = stages[n_shared]
        training, held_out = self._split(resample, shared, None if whole else train, asked)
        number = experiment.seed_number(resample)
        prepared = pipeline.prepare(training, experiment.seed, number, steps[:n_shared])
        with collect_notes() as more:
            rows = apply_steps(prepared.steps[n_shared:], held_out)
        prepared.notes.extend([*notes, *more] if resample == WHOLE else more)
        return prepared, rows

    def _split(
        self, resample: int, data: Dataset, train: Ints | None, asked: Ints
    ) -> tuple[Dataset, Dataset]:
        """The same objects for each of the steps' options in turn, so that they can share work."""
        if (latest := self._latest) is not None and latest[0] == resample:
            return latest[1]
        parts = data if train is None else data.part(train), data.take(asked).without_outcome()
        self._latest = (resample, parts) if self.experiment.pipeline.chain.parameters else None
        return parts

    def _leading_steps(self) -> tuple[list[Step], list[Dataset], list[Cause | str]]:
        """Those that seldom learn anything, fitted to all rows, and the rows around each."""
        with self._lock:
            if self._leading is None:
                fitted, stages = list[Step](), [self.experiment.data]
                with collect_notes() as notes:
                    for step in self.experiment.pipeline.chain.steps({}):
                        if step.learns:
                            break
                        done, tables = fit_steps([step], stages[-1], self.experiment.seed)
                        fitted, stages = fitted + done, stages + tables
                self._leading = fitted, stages, notes
            return self._leading


@dataclass(frozen=True)
class Job:
    """`positions` are the places of its `candidates` in the history."""

    resample: int
    candidates: tuple[Params, ...]
    positions: tuple[int, ...]


@dataclass(frozen=True)
class JobResult:
    """`prediction` is stacked over the job's candidates at the places `succeeded`.

    `report` is what the fit said it had learned, such as its number of rounds.
    """

    succeeded: list[int]
    prediction: Prediction | None
    notes: list[Note]
    seconds: float
    report: Params = field(default_factory=dict)


def fit_groups(
    pipeline: Pipeline, candidates: Sequence[Params], positions: Iterable[int]
) -> list[tuple[int, ...]]:
    """The positions that share a fit, with the groups that share their steps side by side."""
    by_steps: dict[str, dict[str, list[int]]] = {}
    for position in positions:
        each = pipeline.with_params(candidates[position])
        groups = by_steps.setdefault(digest(each.step_options), {})
        groups.setdefault(digest(each.inner.fit_key(each.method_params)), []).append(position)
    return [tuple(group) for groups in by_steps.values() for group in groups.values()]


def run_job(experiment: Experiment, job: Job) -> JobResult:
    """Fit and predict. A failure is a note, never an exception."""
    started = clock()
    with collect_report() as report:
        prediction, notes = _try(experiment, job.resample, job.candidates)
        succeeded = list(range(len(job.candidates))) if prediction is not None else []
        if prediction is None and len(job.candidates) > 1:
            # One impossible candidate must not sink those that it would have shared a fit with.
            predictions, notes = [], []
            for at, candidate in enumerate(job.candidates):
                alone, more = _try(experiment, job.resample, [candidate])
                notes += more
                if alone is not None:
                    succeeded.append(at)
                    predictions.append(alone[0])
            prediction = Prediction.stack(predictions) if predictions else None
    return JobResult(succeeded, prediction, notes, clock() - started, report)


def _try(
    experiment: Experiment, resample: int, candidates: Sequence[Params]
) -> tuple[Prediction | None, list[Note]]:
    name = experiment.resample_name
    try:
        with collect_notes() as messages:
            answer = _predict(experiment, resample, candidates)
    except Exception as error:
        return None, [Note("failure", cause_of(error), name(resample), _common(candidates))]
    notes = [
        Note("warning", str(message), name(resample), _common(candidates))
        for message in (*messages, *answer.remarks)
    ]
    if answer.causes:
        causes = "; ".join(map(str, answer.causes))
        notes += [
            Note("unpredicted", causes, name(resample), candidate, int(n))
            for n, candidate in zip(answer.failed.sum(axis=1), candidates, strict=True)
            if n
        ]
    return answer.prediction, notes


def _predict(experiment: Experiment, resample: int, candidates: Sequence[Params]) -> Predicted:
    first = experiment.pipeline.with_params(candidates[0])
    prepared, asked = experiment.cache.prepared(resample, first)
    options = experiment.fit_options(resample, outputs=experiment.needs_outputs)
    options = first.seeded(options, experiment.seed_number(resample))
    method, params = experiment.pipeline.inner, experiment.cache.method_params(candidates)

    def predict(rows: Dataset) -> Prediction:
        if experiment.out_of_bag:
            return method.predict_out_of_bag(prepared.design, params, options)
        return experiment.pipeline.predict_prepared(prepared, rows, params, options)

    return predict_usable_rows(predict, asked, prepared.null, prepared.adjustments, len(candidates))


def _common(candidates: Sequence[Params]) -> Params:
    """The values that all of the candidates have."""
    return {
        name: value
        for name, value in candidates[0].items()
        if all(digest(each[name]) == digest(value) for each in candidates[1:])
    }

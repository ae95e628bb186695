"""A job is a plain value: one resample, one setting of the steps, one fit key."""

from __future__ import annotations

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from circumflex.core.dataset import Dataset
from circumflex.core.method import Params
from circumflex.core.notes import Note, cause_of
from circumflex.core.prediction import Prediction
from circumflex.core.running import collect_notes
from circumflex.core.seeds import digest
from circumflex.tuning.chain import Attempt, attempt
from circumflex.tuning.experiment import OUT_OF_BAG, Experiment
from circumflex.tuning.workspace import Workspace


@dataclass(frozen=True)
class Job:
    """`candidates` are positions in the experiment's list. They share one fit."""

    resample: int
    candidates: tuple[int, ...]

    def digest(self, experiment: Experiment) -> str:
        return digest(self.resample, [experiment.candidates[i] for i in self.candidates])


@dataclass(frozen=True)
class JobResult:
    """`prediction` is stacked over the job's candidates at the positions `succeeded`."""

    succeeded: list[int]
    prediction: Prediction | None
    notes: list[Note]
    seconds: float


def fit_groups(experiment: Experiment, candidates: Iterable[int]) -> list[tuple[int, ...]]:
    """The candidates that share a fit, with the groups of one setting side by side."""
    settings: dict[str, dict[str, list[int]]] = {}
    for position in candidates:
        candidate = experiment.candidates[position]
        key = experiment.method.fit_key(experiment.params(candidate))
        groups = settings.setdefault(digest(experiment.settings(candidate)), {})
        groups.setdefault(digest(key), []).append(position)
    return [tuple(group) for groups in settings.values() for group in groups.values()]


def run_job(workspace: Workspace, job: Job) -> JobResult:
    """Fit and predict. A failure is a note, never an exception."""
    started = time.perf_counter()
    candidates = [workspace.experiment.candidates[position] for position in job.candidates]
    prediction, notes = _try(workspace, job.resample, candidates)
    succeeded = list(range(len(candidates))) if prediction is not None else []
    if prediction is None and len(candidates) > 1:
        # One impossible candidate must not sink those that it would have shared a fit with.
        alone = [_try(workspace, job.resample, [candidate]) for candidate in candidates]
        answers = {i: answer[0] for i, (answer, _) in enumerate(alone) if answer is not None}
        succeeded, notes = list(answers), [note for _, some in alone for note in some]
        prediction = Prediction.stack(list(answers.values())) if answers else None
    return JobResult(succeeded, prediction, notes, time.perf_counter() - started)


def _try(
    workspace: Workspace, resample: int, candidates: Sequence[Params]
) -> tuple[Prediction | None, list[Note]]:
    name = workspace.experiment.resample_name
    try:
        with collect_notes() as messages:
            answer = _predict(workspace, resample, candidates)
    except Exception as error:
        return None, [Note("failure", cause_of(error), name(resample), _common(candidates))]
    notes = [
        Note("warning", message, name(resample), _common(candidates))
        for message in (*messages, *answer.remarks)
    ]
    if answer.causes:
        causes = "; ".join(cause.rstrip(".") for cause in answer.causes)
        notes += [
            Note("unpredicted", causes, name(resample), candidate, int(n))
            for n, candidate in zip(answer.failed.sum(axis=1), candidates, strict=True)
            if n
        ]
    return answer.prediction, notes


def _predict(workspace: Workspace, resample: int, candidates: Sequence[Params]) -> Attempt:
    experiment, method = workspace.experiment, workspace.experiment.method
    prepared = workspace.prepare(resample, experiment.settings(candidates[0]))
    options = workspace.options(resample, candidates[0])
    params = [experiment.params(candidate) for candidate in candidates]

    def predict(rows: Dataset) -> Prediction:
        if resample == OUT_OF_BAG:
            return method.predict_out_of_bag(prepared.train, params, options)
        return method.predict_group(prepared.train, rows, params, options)

    return attempt(predict, prepared.test, prepared.null, prepared.bounds, len(candidates))


def _common(candidates: Sequence[Params]) -> Params:
    """The values that all of the candidates have."""
    return {
        name: value
        for name, value in candidates[0].items()
        if all(digest(each[name]) == digest(value) for each in candidates[1:])
    }

"""A job is a plain value: one resample, and candidates that share a fit."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from circumflex.core.dataset import Dataset
from circumflex.core.method import Params
from circumflex.core.notes import Note, cause_of
from circumflex.core.prediction import Prediction
from circumflex.core.running import clock, collect_notes, collect_report
from circumflex.core.seeds import digest
from circumflex.engine.experiment import Experiment
from circumflex.pipeline.pipeline import Pipeline
from circumflex.pipeline.predictor import Predicted, predict_usable_rows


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
        groups.setdefault(digest(each.method.fit_key(each.method_params)), []).append(position)
    return [tuple(group) for groups in by_steps.values() for group in groups.values()]


def run_job(experiment: Experiment, job: Job) -> JobResult:
    """Fit and predict. A failure is a note, never an exception."""
    started = clock()
    with collect_report() as report:
        prediction, notes = _try(experiment, job.resample, job.candidates)
        succeeded = list(range(len(job.candidates))) if prediction is not None else []
        if prediction is None and len(job.candidates) > 1:
            # One impossible candidate must not sink those that it would have shared a fit with.
            alone = [_try(experiment, job.resample, [candidate]) for candidate in job.candidates]
            answers = {i: answer[0] for i, (answer, _) in enumerate(alone) if answer is not None}
            succeeded, notes = list(answers), [note for _, some in alone for note in some]
            prediction = Prediction.stack(list(answers.values())) if answers else None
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


def _predict(experiment: Experiment, resample: int, candidates: Sequence[Params]) -> Predicted:
    pipelines = [experiment.pipeline.with_params(candidate) for candidate in candidates]
    prepared, asked = experiment.cache.prepared(resample, pipelines[0])
    options = pipelines[0].fit_options(experiment.context(resample), experiment.needs_outputs)
    method, params = experiment.pipeline.method, [each.method_params for each in pipelines]

    def predict(rows: Dataset) -> Prediction:
        if experiment.out_of_bag:
            return method.predict_out_of_bag(prepared.design, params, options)
        return method.predict_group(prepared.design, rows, params, options)

    adjustments = [each for each in prepared.adjustments if each.part_of_fit]
    return predict_usable_rows(predict, asked, prepared.null, adjustments, len(candidates))


def _common(candidates: Sequence[Params]) -> Params:
    """The values that all of the candidates have."""
    return {
        name: value
        for name, value in candidates[0].items()
        if all(digest(each[name]) == digest(value) for each in candidates[1:])
    }

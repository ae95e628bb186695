"""Finished jobs on disk, so that a killed run resumes."""

from __future__ import annotations

import io
import json
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from circumflex.core.errors import CircumflexError
from circumflex.core.files import PathLike, check_output, replacing
from circumflex.core.notes import Note
from circumflex.core.prediction import Prediction
from circumflex.core.seeds import digest
from circumflex.tuning.experiment import Experiment
from circumflex.tuning.jobs import Job, JobResult


class Checkpoint:
    """One file per job, in a folder named by a digest of the data and of every setting."""

    def __init__(self, root: PathLike, experiment: Experiment) -> None:
        self.experiment = experiment
        setting = replace(experiment, candidates=[], resamples=experiment.resamples.fingerprint)  # type: ignore[arg-type]
        self.folder = Path(root) / digest(setting, experiment.resamples.method)
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise CircumflexError(
                f"Cannot keep a checkpoint in '{root}': {error.strerror}. Give a writable folder."
            ) from error
        check_output(self.folder / "probe")

    def load(self, job: Job) -> JobResult | None:
        """The job's result, unless it is absent or damaged."""
        try:
            with np.load(io.BytesIO(self._path(job).read_bytes()), allow_pickle=False) as file:
                arrays = dict(file)
            facts = json.loads(str(arrays.pop("facts")))
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
            return None
        resample = self.experiment.resample_name(job.resample)
        candidates = [self.experiment.candidates[position] for position in job.candidates]
        notes = [
            Note(kind, message, resample, {name: candidates[at][name] for name in names}, rows)
            for kind, message, rows, at, names in facts["notes"]
        ]
        return JobResult(
            list(range(len(candidates))), Prediction(**arrays), notes, facts["seconds"]
        )

    def save(self, job: Job, result: JobResult) -> None:
        """Keep a job that succeeded. One that failed, perhaps for want of memory, runs again."""
        if result.prediction is None or len(result.succeeded) < len(job.candidates):
            return
        candidates = [self.experiment.candidates[position] for position in job.candidates]
        notes = [
            (n.kind, n.message, n.rows, _holder(candidates, n), list(n.candidate or {}))
            for n in result.notes
        ]
        arrays = result.prediction.arrays
        facts = json.dumps({"notes": notes, "seconds": result.seconds})
        with replacing(self._path(job)) as file:
            np.savez(file, facts=np.array(facts), **arrays)

    def _path(self, job: Job) -> Path:
        return self.folder / f"{job.digest(self.experiment)}.npz"


def _holder(candidates: list[dict[str, object]], note: Note) -> int:
    """The first candidate that has the note's values, which need not be plain data."""
    wanted = note.candidate or {}
    return next(
        position
        for position, candidate in enumerate(candidates)
        if digest({name: candidate[name] for name in wanted}) == digest(wanted)
    )

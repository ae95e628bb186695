"""Finished jobs on disk, so that a killed run resumes."""

from __future__ import annotations

import io
import json
import shutil
import zipfile
from pathlib import Path

import numpy as np

from circumflex.core.errors import CircumflexError
from circumflex.core.files import PathLike, check_output, replacing
from circumflex.core.method import Params
from circumflex.core.model import Prediction
from circumflex.core.notes import Note
from circumflex.core.seeds import digest, runs_foreign_code
from circumflex.engine.experiment import Job, JobResult, run_job
from circumflex.engine.history import History

_ROUNDING = 1e-9


class Checkpoint:
    """One file per job, in a folder named by a digest of the data and of every setting.

    No digest can cover all that a user's code calls. So where there is any, one kept job is run
    again, and the folder is emptied if the answer has changed.
    """

    def __init__(self, root: PathLike, history: History) -> None:
        self.history = history
        self.experiment = experiment = history.experiment
        resamples = experiment.resamples.fingerprint, experiment.resamples.method
        self.folder = Path(root) / digest({**experiment.__getstate__(), "resamples": resamples})
        self._foreign = runs_foreign_code(experiment.pipeline)
        self._confirmed: set[str] = set()
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise CircumflexError(
                f"Cannot keep a checkpoint in '{root}': {error.strerror}. Give a writable folder."
            ) from error
        check_output(self.folder / "probe")

    def load(self, job: Job) -> JobResult | None:
        """The job's result, unless it is absent or damaged."""
        code = [value for value in job.candidates[0].values() if runs_foreign_code(value)]
        if (kept := self._read(job)) is None or not (self._foreign or code):
            return kept
        if digest(code) in self._confirmed:
            return kept
        self._confirmed.add(digest(code))
        if _same(fresh := run_job(self.experiment, job), kept):
            return kept
        self._remark("The checkpoint was not used: your code now gives other predictions.")
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir(exist_ok=True)
        self.save(job, fresh)
        return fresh

    def save(self, job: Job, result: JobResult) -> None:
        """Keep a job that succeeded. One that failed, perhaps for want of memory, runs again."""
        if result.prediction is None or len(result.succeeded) < len(job.candidates):
            return
        notes = [
            (n.kind, n.text, n.rows, _holder(job.candidates, n), list(n.candidate or {}))
            for n in result.notes
        ]
        facts = json.dumps({"notes": notes, "seconds": result.seconds, "report": result.report})
        try:
            with replacing(self._path(job)) as file:
                np.savez(file, facts=np.array(facts), **result.prediction.arrays)  # type: ignore[arg-type]
        except CircumflexError as error:
            cause = getattr(error.__cause__, "strerror", None) or "its folder is gone"
            self._remark(f"Some jobs could not be kept in the checkpoint: {cause}.")

    def _read(self, job: Job) -> JobResult | None:
        try:
            with np.load(io.BytesIO(self._path(job).read_bytes()), allow_pickle=False) as file:
                arrays = dict(file)
            facts = json.loads(str(arrays.pop("facts")))
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
            return None
        resample = self.experiment.resample_name(job.resample)
        notes = [
            Note(kind, message, resample, {name: job.candidates[at][name] for name in names}, rows)
            for kind, message, rows, at, names in facts["notes"]
        ]
        succeeded = list(range(len(job.candidates)))
        return JobResult(succeeded, Prediction(**arrays), notes, facts["seconds"], facts["report"])

    def _remark(self, message: str) -> None:
        notes = self.history.log.notes.setdefault((self.history.n_resamples, ()), [])
        if Note("warning", message) not in notes:
            notes.append(Note("warning", message))

    def _path(self, job: Job) -> Path:
        return self.folder / f"{digest(job.resample, job.candidates)}.npz"


def _same(fresh: JobResult, kept: JobResult) -> bool:
    new, old = ({} if r.prediction is None else r.prediction.arrays for r in (fresh, kept))
    shapes = [{name: array.shape for name, array in arrays.items()} for arrays in (new, old)]
    return shapes[0] == shapes[1] and all(np.allclose(new[n], old[n], _ROUNDING, 0) for n in new)


def _holder(candidates: tuple[Params, ...], note: Note) -> int:
    """The first candidate that has the note's values, which need not be plain data."""
    wanted = note.candidate or {}
    return next(
        position
        for position, candidate in enumerate(candidates)
        if digest({name: candidate[name] for name in wanted}) == digest(wanted)
    )

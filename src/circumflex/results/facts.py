"""What a printout says of a run, kept apart from the rows so that a slim file still has it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from circumflex.core.method import Params
from circumflex.core.state import storable
from circumflex.results.run import Run


@storable("facts")
@dataclass(frozen=True)
class Facts:
    """`scheme` is the resampling method's name, and `resampling` its description."""

    method: str
    label: str
    n_rows: int
    class_counts: tuple[int, ...]
    weighted: bool
    probabilities: bool
    scheme: str
    resampling: str
    fixed: Params
    n_complete: int
    seconds: float
    n_fits: int

    @classmethod
    def of(cls, run: Run, seconds: float, n_fits: int) -> Facts:
        experiment = run.experiment
        data, method = experiment.data, experiment.method
        n_classes = data.outcome.n_classes
        return cls(
            method.name or type(method).__name__,
            method.label or method.name or type(method).__name__,
            len(data),
            tuple(np.bincount(data.y, minlength=n_classes).tolist()) if n_classes else (),
            data.weights is not None,
            method.probabilities,
            experiment.resamples.method,
            experiment.resamples.description,
            experiment.fixed,
            len(run.held_out.complete),
            seconds,
            n_fits,
        )

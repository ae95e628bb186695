"""What a printout says of a run, kept apart from the rows so that a slim file still has it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from circumflex.analysis.new_values import NewValueScore
from circumflex.analysis.summaries import ColumnSummary
from circumflex.core.arrays import Floats
from circumflex.core.method import Params
from circumflex.core.state import storable
from circumflex.engine.recipes import Fit
from circumflex.intake.seen_rows import RowSketch
from circumflex.pipeline.intervals import Interval, Smearing
from circumflex.search.candidates import edges_reached


@storable("facts")
@dataclass(frozen=True)
class TrainingFacts:
    """How a model was trained.

    `scheme` is the resampling method's name, and `resampling` its description. `fixed` holds the
    values that the user set, and `learned` those that the resamples found for the refit. `edges`
    says, of each chosen value that is one, whether it is the "smallest" or the "largest" tried.
    """

    method: str
    label: str
    n_rows: int
    outcome_counts: tuple[int, ...]
    weighted: bool
    probabilities: bool
    scheme: str
    resampling: str
    fixed: Params
    learned: Params
    edges: dict[str, str]
    n_scored: int
    seconds: float
    n_fits: int
    threads: int

    @classmethod
    def of(cls, fit: Fit, threads: int) -> TrainingFacts:
        history, board = fit.history, fit.board
        data, method, fixed = history.data, history.method, history.pipeline.params
        given = fixed | board.candidates[board.chosen]
        scored = [history.candidates[at] for at in history.resamples_done().nonzero()[0]]
        return cls(
            method.name or type(method).__name__,
            method.label or method.name or type(method).__name__,
            len(data),
            data.outcome.counts(data.y),
            data.weights is not None,
            method.probabilities,
            history.experiment.resamples.method,
            history.experiment.resamples.description,
            fixed,
            {
                name: v
                for name, v in fit.experiment.pipeline.params.items()
                if given.get(name) is not v
            },
            edges_reached(board.candidates[board.chosen], scored, history.pipeline),
            len(scored),
            history.log.seconds,
            history.log.n_fits,
            threads,
        )


@storable("estimates")
@dataclass(eq=False)
class Estimates:
    """Figures that are worked out from the history on first use, and saved.

    `baseline` is the null model's (resamples, metrics). `choice` says what the `corrected` score
    allows for, where that is more than tuning. `members` are the rows of the leaderboard of `auto`.
    `given_baseline` is like `baseline`, for the user's own predictions. `by_horizon` has each
    metric by the steps ahead. `kept` is the share of the resamples in which a selection kept each
    predictor. `held_out_ratio` is what a test of the resampled scores needs to know of the splits.
    """

    baseline: Floats | None = None
    corrected: dict[str, float] | None = None
    choice: str = ""
    side_scores: dict[str, float] | None = None
    interval: Interval | None = None
    smearing: Smearing | None = None
    #: By what the rows did for the model: "trained" or "recalibrated".
    sketches: dict[str, RowSketch] | None = None
    #: What a slim file holds of single rows, in words.
    exposures: list[str] | None = None
    members: list[dict[str, Any]] | None = None
    kept: dict[str, float] | None = None
    given_baseline: dict[str, Floats] | None = None
    by_horizon: dict[int, list[float]] | None = None
    column_summaries: dict[str, ColumnSummary] | None = None
    held_out_ratio: float | None = None
    #: What making the choices on these rows adds to the first score. A blend's scores have it
    #: removed, and those of a refit to the rows that made the choices still hold it.
    optimism_removed: float = 0.0
    optimism_held: float = 0.0
    #: Where a column ties rows together, the score for a new value of it.
    new_value: NewValueScore | None = None

"""The record of a model's run: its recipe, rows and scores, and what follows from them."""

from __future__ import annotations

import contextlib
import copy
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from circumflex.analysis.binned import BinnedPredictions
from circumflex.analysis.curve_errors import CurveErrors, curve_errors, has_one_curve
from circumflex.analysis.effects import Response
from circumflex.analysis.reruns import NewValueScore
from circumflex.analysis.scores import (
    corrected_scores,
    null_history,
    scores_by_horizon,
    side_scores,
)
from circumflex.analysis.summaries import (
    ColumnSummary,
    PredictionSummary,
    draw_rows,
    summarise_columns,
)
from circumflex.analysis.tally import Tally
from circumflex.core.arrays import Array, Floats
from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError, control_of, either, keyword
from circumflex.core.method import FORECAST, REGRESSION, Method, Params
from circumflex.core.model import Prediction
from circumflex.core.notes import Note
from circumflex.core.running import collect_notes
from circumflex.core.state import require, storable
from circumflex.engine.experiment import Experiment
from circumflex.engine.history import History
from circumflex.engine.recipes import Fit, Recipe, with_searches
from circumflex.engine.scoring import Scoreboard, null_scores
from circumflex.forecasting.spread import Spread
from circumflex.intake import new_rows
from circumflex.intake.schema import Schema
from circumflex.intake.seen_rows import RowSketch, counted_share
from circumflex.metrics.inference import held_out_ratio
from circumflex.metrics.metric import Metric
from circumflex.metrics.predicted_rows import PredictedRows
from circumflex.outcomes.survival import TIMES_TO_EVENT, spell_time
from circumflex.pipeline.adjustment import Adjustment
from circumflex.pipeline.intervals import Interval, OriginalScale, Smearing
from circumflex.pipeline.predictor import Predictor
from circumflex.pipeline.threshold import Threshold
from circumflex.resampling.control import TrainControl
from circumflex.results.predicting import Rescale, TablePredictor
from circumflex.search.candidates import edges_reached

#: A sketch must show seen rows at this z.
_SURELY_SEEN = 3.0
#: So many predictions show their spread to a few percent of the rows.
_ROWS_IN_A_SUMMARY = 2000


@storable("record")
@dataclass(eq=False, repr=False)
class Record:
    """All that is known of a trained model, beyond what the `shipped` part needs to predict."""

    shipped: TablePredictor
    board: Scoreboard
    facts: TrainingFacts
    control: TrainControl
    notes: list[Note]
    # What made the model, and the same with its choices made. A slim file of format 1 has neither.
    recipe: Recipe | None
    chosen: Recipe | None
    # The training rows with their held-out predictions, and their labels. A slim file has neither.
    history: History | None
    index: pd.Index | None
    estimates: Estimates
    # With rows of weight zero, which shape no fit: all rows, and their labels. Not in a slim file.
    all_rows: tuple[Dataset, pd.Index] | None = None
    # Each training row's group, as the user's column names it. Not in a slim file.
    groups: pd.Index | None = None

    @property
    def schema(self) -> Schema:
        return self.shipped.schema

    @property
    def predictor(self) -> Predictor:
        return self.shipped.predictor

    def scored_at(self, times: Any) -> Record:
        """The same model, whose risks for new rows are scored at other `times`, if any."""
        if times is None:
            return self
        schema = replace(self.schema, outcome=self.schema.outcome.scored_at(times))
        return replace(self, shipped=replace(self.shipped, schema=schema))

    def as_fit(self, need: str = "This") -> Fit:
        history = self.kept_history(need)
        assert self.recipe is not None and self.chosen is not None
        return Fit(self.recipe, history, self.board, self.predictor, self.chosen, self.notes)

    def corrected_performance(self) -> dict[str, float]:
        """The chosen metric with the optimism of tuning removed, and its 95% interval."""
        if self.estimates.corrected is None:
            self.resampled_history("A corrected score")
            scores, held = corrected_scores([self.candidates_scored]), self.estimates.optimism_held
            self.estimates.corrected = {name: value - held for name, value in scores.items()}
        return dict(self.estimates.corrected)

    @property
    def chose(self) -> bool:
        """Whether its score is the best of several, and so needs correcting."""
        estimates = self.estimates
        return bool(self.facts.n_scored > 1 or estimates.choice or estimates.optimism_held)

    @property
    def has_held_out(self) -> bool:
        """Whether it was resampled, and has kept its held-out predictions."""
        return self.history is not None and bool(self.board.resample_names)

    @property
    def has_held_out_chances(self) -> bool:
        """Whether it has held-out probabilities of two classes, whole or in bins."""
        is_able = self.schema.outcome.n_classes == 2 and self.shipped.probabilities
        return is_able and (self.has_held_out or self.estimates.binned is not None)

    def kept_history(self, need: str = "This") -> History:
        if self.history is None:
            raise CircumflexError(
                f"{need} needs the training rows, and this model was saved without them. Save it "
                f"again with {either('slim=False, or ', '')}--no-slim."
            )
        return self.history

    def resampled_history(self, need: str = "This") -> History:
        if not self.board.resample_names:
            raise CircumflexError(
                f"{need} needs held-out predictions, and this model was not resampled. Train it "
                f"with a control such as {control_of('cv')}."
            )
        return self.kept_history(need)

    def chosen_experiment(self, need: str) -> Experiment:
        """The chosen pipeline on the training rows and their resamples."""
        return self.as_fit(need).experiment

    def require_adjustable(self, adjustment: Adjustment) -> None:
        adjustment.check(self.schema.outcome)
        if adjustment.needs_outputs and self.schema.outcome.task != "survival":
            self.shipped.require_probabilities(f"A {type(adjustment).__name__.lower()}")
        has_bins = isinstance(adjustment, Threshold) and self.estimates.binned is not None
        if adjustment.learns and not has_bins:
            self.resampled_history(f"Learning a {type(adjustment).__name__.lower()}")

    @cached_property
    def scored_history(self) -> History:
        return self.resampled_history().adjusted()

    def baseline_by_resample(self) -> Floats:
        if self.estimates.baseline is None:
            history = self.resampled_history("The baseline")
            offset = None
            if self.predictor.transform(history.data.take(np.arange(1))).offset is not None:
                offset = self.predictor.transform(history.data).offset
            unscored = np.isnan(self.board.by_resample[self.board.chosen])
            self.estimates.baseline = np.where(unscored, np.nan, null_scores(history, offset))
        return self.estimates.baseline

    def baselines_by_resample(self) -> dict[str, Floats]:
        return {
            self.schema.outcome.null_name: self.baseline_by_resample(),
            **(self.estimates.given_baseline or {}),
        }

    def held_out_ratio(self) -> float | None:
        several = len(self.board.resample_names) > 1
        if self.estimates.held_out_ratio is None and self.history and several:
            self.estimates.held_out_ratio = held_out_ratio(self.history.experiment.resamples)
        return self.estimates.held_out_ratio

    def side_scores(self) -> dict[str, float]:
        """Further scores of the choice that every reader wants, where they take no more fits."""
        if self.estimates.side_scores is None and self.has_held_out:
            self.estimates.side_scores = side_scores(self.scored_history, self.board)
        return self.estimates.side_scores or {}

    def _steps_ahead(self) -> Array | None:
        steps = self.scored_history.steps_ahead()
        return None if steps is None else self.schema.within_lag(steps)

    def estimates_by_horizon(self) -> dict[int, list[float]]:
        if self.estimates.by_horizon is None and self.has_held_out:
            history, chosen = self.scored_history, self.board.chosen
            self.estimates.by_horizon = scores_by_horizon(history, chosen, self._steps_ahead())
        return self.estimates.by_horizon or {}

    def null_by_horizon(self) -> dict[int, list[float]]:
        """The same for a forecast's seasonal naive rival."""
        is_forecast = self.schema.outcome.is_among(FORECAST)
        if self.estimates.null_by_horizon is None and self.has_held_out and is_forecast:
            naive = null_history(self.scored_history)
            self.estimates.null_by_horizon = scores_by_horizon(naive, 0, self._steps_ahead())
        return self.estimates.null_by_horizon or {}

    def column_summaries(self) -> dict[str, ColumnSummary]:
        if self.estimates.column_summaries is None and self.history is not None:
            self.estimates.column_summaries = summarise_columns(self.history.data)
        return self.estimates.column_summaries or {}

    def prediction_summary(self) -> PredictionSummary | None:
        """How its predictions of training rows are spread, and its held-out ones.

        None for a flexible model with no held-out ones, since it knows its own rows too well.
        """
        history = self.history
        if self.estimates.prediction_summary is not None or history is None:
            return self.estimates.prediction_summary
        if history.data.series is not None or not (self.has_held_out or history.method.additive):
            return None
        rng, data = np.random.default_rng(0), history.data
        with collect_notes():
            own = self.predictor.predict(data.take(rng.permutation(len(data))[:_ROWS_IN_A_SUMMARY]))
        samples = [own.prediction]
        if self.has_held_out:
            held_out = self.scored_history.predictions(self.board.chosen)
            # One of each row's repeats, since their mean would be spread less.
            order = rng.permutation(len(held_out))
            firsts = np.unique(np.asarray(held_out.rows)[order], return_index=True)[1]
            samples.append(held_out.prediction[rng.permutation(order[firsts])[:_ROWS_IN_A_SUMMARY]])
        self.estimates.prediction_summary = PredictionSummary.of(samples, self.schema.outcome)
        return self.estimates.prediction_summary

    def made_up_rows(self, n_rows: int, seed: int = 0) -> Dataset | None:
        """Rows whose columns are each spread as in training; None if there are no summaries."""
        summaries, columns = self.column_summaries(), self.schema.needed
        if not all(column.name in summaries for column in columns):
            return None
        return replace(draw_rows(summaries, columns, n_rows, seed), outcome=self.schema.outcome)

    def rows_or_training(self, new: Any, need: str, argument: str = "new") -> Dataset:
        self.shipped.refuse_forecast(need)
        if new is not None:
            if not len(frame := self.schema.frame(new)):
                raise CircumflexError(f"{need} needs some rows, and {keyword(argument)} has none.")
            return self.schema.rows(frame)
        if self.history is None:
            raise CircumflexError(
                f"{need} needs rows to average over, and this model was saved without its "
                f"training rows. Give some in {keyword(argument)}."
            )
        return self.history.data

    def response(self, rows: Dataset, original_scale: OriginalScale, time: Any = None) -> Response:
        """Its answers for rows like these. With a `time`, they are the risk by then."""
        if time is None:
            return Response(self.predictor, rows, self.rescaling(original_scale))
        outcome = self.schema.outcome
        outcome.require(
            TIMES_TO_EVENT, f"{keyword('time')} is for a time to an event", "Leave it out."
        )
        outcome = outcome.asking("survival", time)
        if len(outcome.places) > 1:
            raise CircumflexError(f"{keyword('time')} takes one time, and not several.")
        label = f"the risk by {spell_time(outcome.places[0])}"

        def read(prediction: Prediction) -> dict[Any, Floats]:
            return {label: 1 - prediction.arrays["survival"][:, 0]}

        return Response(self.predictor, replace(rows, outcome=outcome), read=read)

    def training_tables(self) -> list[Dataset]:
        """The design that the method was fitted to, or the completed ones."""
        experiment = self.chosen_experiment("This")
        return experiment.pipeline.prepare(experiment.data, experiment.seed).tables

    def curve_errors(self) -> CurveErrors | None:
        if self.estimates.curve_errors is None and self.history is not None:
            model = self.predictor.model
            if has_one_curve(model):
                self.estimates.curve_errors = curve_errors(model, self.training_tables())
        return self.estimates.curve_errors

    def sketches(self) -> dict[str, RowSketch]:
        # A forecast knows its own rows by their periods.
        if self.estimates.sketches is None and self.history and self.history.data.series is None:
            self.estimates.sketches = {"trained": RowSketch.of(self.history.data, self.schema)}
        return self.estimates.sketches or {}

    def share_seen(self, rows: Dataset, use: str, least_z: float = _SURELY_SEEN) -> float | None:
        """The share of the `rows` that were put to a `use`; None if there is no telling."""
        sketch = self.sketches().get(use)
        share = None if sketch is None else sketch.share_of(rows, self.schema, least_z)
        if self.history is not None and use == "trained" and share not in (None, 1):
            return counted_share(rows, self.history.data, self.schema, least_z)
        return share

    def held_out_predictions(self) -> PredictedRows:
        """The choice's held-out predictions, with probabilities even if that takes more fits."""
        return self._with_outputs.predictions()

    def held_out_or_binned(self) -> PredictedRows:
        """The same; or in a slim file of two classes, weighted rows that stand for them."""
        if self.has_held_out or self.estimates.binned is None:
            return self.held_out_predictions()
        return self.estimates.binned.adjusted(self.predictor.adjustments, self.schema.outcome)

    def tally(self) -> Tally | None:
        """Of the choice's held-out predictions, on the scale of the outcome's own column."""
        if self.estimates.tally is None and self.has_held_out:
            rows = self.scored_history.predictions(self.board.chosen)
            self.estimates.tally = Tally.of(self.on_scale(rows, self.can_undo_scale))
        binned = self.estimates.binned
        if self.estimates.tally is not None or binned is None:
            return self.estimates.tally
        # A slim file with a new threshold has only its bins, whose counts are means over draws.
        tally, sizes = Tally.of(self.held_out_or_binned()), binned.counts.sum(axis=0)
        assert tally.confusion is not None
        totals = sizes * binned.units if self.facts.weighted else sizes
        confusion = tally.confusion * (totals / tally.confusion.sum(axis=1))[:, None]
        return Tally(round(sizes.sum()), sizes.sum(), self.facts.weighted, True, confusion)

    @property
    def can_undo_scale(self) -> bool:
        """Whether the outcome is a function of a column, such as log(price), with an inverse."""
        with contextlib.suppress(CircumflexError):
            return self.shipped.on_other_scale and self.schema.term.invert(np.ones(1)) is not None
        return False

    def _binned(self) -> BinnedPredictions | None:
        history, adjustments = self._with_outputs.history, self.predictor.adjustments
        # After a recalibration on other rows, the history has the earlier adjustments within it.
        within = adjustments[: len(adjustments) - len(history.experiment.adjustments)]
        first_stage = min(within[-1].stage + 1, Threshold.stage) if within else 0
        return BinnedPredictions.of(history.predictions(self.board.chosen), first_stage)

    @cached_property
    def _with_outputs(self) -> Fit:
        self.resampled_history()
        return self.as_fit().with_outputs(self.facts.threads)

    @property
    def candidates_scored(self) -> tuple[History, Scoreboard]:
        """The adjusted held-out predictions and the scores of all that it was chosen among."""
        return self.scored_history.with_dropped_as_chosen(self.board.chosen), self.board

    def by_metric(self, scores: Floats) -> dict[str, float]:
        names = [metric.name for metric in self.board.metrics]
        return dict(zip(names, scores.tolist(), strict=True)) if self.board.resample_names else {}

    def rescaling(self, original_scale: OriginalScale) -> Rescale | None:
        if self.shipped.lacks_smearing(original_scale):
            self.learn_smearing()
        return self.shipped.rescaling(original_scale)

    def on_scale(self, rows: PredictedRows, original_scale: OriginalScale) -> PredictedRows:
        """Its predictions and the truth, on the scale of the outcome's own column if asked."""
        if (rescale := self.rescaling(original_scale)) is None:
            return rows
        return rows.rescaled(self.schema.term.invert, rescale, self.schema.term.sources[0])

    def learn_smearing(self) -> None:
        need = "The mean on the original scale"
        if self.history is None:
            raise CircumflexError(
                f"{need} needs residuals, and this model was saved without any. Train it again "
                f"with resampling, or give {keyword('original_scale', True)} for the median."
            )
        if (
            self.board.resample_names
            or self.history.data.series is not None
            or not self.history.method.additive
        ):
            # A flexible model's residuals on its own rows are too small.
            self.resampled_history(need)
            rows = self.scored_history.predictions(self.board.chosen)
        else:
            rows, _ = new_rows.predict_new_rows(self.predictor, self.schema, self.history.data)
        self.shipped.smearing = Smearing.of(rows)

    def learn_interval(self) -> None:
        self.resampled_history("A conformal interval")
        held_out = self.scored_history.predictions(self.board.chosen)
        history = self.scored_history
        if held_out.series is None:
            interval = Interval(steps=self._steps_ahead()).learn(held_out)
        else:
            steps, origins = history.steps_ahead(), history.held_out.resample_of_each_entry()
            assert steps is not None
            interval = Spread.of(held_out, steps, origins, history.data.y.min() >= 0)
        if self.shipped.on_other_scale:
            with contextlib.suppress(CircumflexError):
                interval = interval.on_scale_of(self.schema.term.invert)
        self.shipped.interval = interval

    def work_out_figures(self) -> None:
        """Work out what needs the training rows or a metric's function, while they are here."""
        self.sketches()
        self.column_summaries()
        self.curve_errors()
        # It runs the model, whose failure must neither stop a save nor hide a clearer refusal.
        with contextlib.suppress(Exception):
            self.prediction_summary()
        if self.shipped.lacks_smearing("mean"):
            with contextlib.suppress(CircumflexError):
                self.learn_smearing()
        if self.has_held_out:
            self.baseline_by_resample()
            self.corrected_performance()
            self.held_out_ratio()
            self.side_scores()
            self.estimates_by_horizon()
            self.null_by_horizon()
            self.tally()
            if (
                self.schema.outcome.is_among(REGRESSION + FORECAST)
                and self.shipped.interval is None
            ):
                self.learn_interval()
            if self.has_held_out_chances and self.estimates.binned is None:
                with contextlib.suppress(CircumflexError):
                    self.estimates.binned = self._binned()

    def check_state(self) -> None:
        n_labels = None if self.index is None else len(self.index)
        require(n_labels == (None if self.history is None else len(self.history.data)), "the rows")

    def __getstate__(self) -> dict[str, Any]:
        """A user's metric may be a lambda, which pickle refuses, so only its scores travel."""
        if all(metric.built_in for metric in self.board.metrics):
            return self._fields()
        self.work_out_figures()
        state, bare = self._fields(), _bare(self.board.metrics)

        def stripped(method: Method | None) -> Any:
            return with_searches(method, lambda t: replace(t, metrics=_bare(t.metrics)))

        state["board"] = replace(self.board, metrics=bare)
        state["recipe"], state["chosen"] = stripped(self.recipe), stripped(self.chosen)
        if (history := self.history) is not None:
            experiment = replace(history.experiment, pipeline=stripped(history.pipeline))
            state["history"] = replace(history, experiment=experiment, metrics=bare)
        return state

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return type(self)(**copy.deepcopy(self._fields(), memo))

    def _fields(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}


def _bare(metrics: tuple[Metric, ...]) -> tuple[Metric, ...]:
    return tuple(metric.without_function() for metric in metrics)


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
        given, final = fixed | board.candidates[board.chosen], fit.experiment.pipeline.params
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
            {name: value for name, value in final.items() if given.get(name) is not value},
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

    `baseline` is the null model's (resamples, metrics), and `given_baseline` the same for the
    user's own predictions. `choice` says what the `corrected` score allows for, where that is more
    than tuning. `by_horizon` has each metric by the steps ahead. `held_out_ratio` is what a test of
    the resampled scores needs to know of the splits.
    """

    baseline: Floats | None = None
    corrected: dict[str, float] | None = None
    choice: str = ""
    side_scores: dict[str, float] | None = None
    #: By what the rows did for the model: "trained" or "recalibrated".
    sketches: dict[str, RowSketch] | None = None
    #: What a slim file holds of single rows, in words.
    exposures: list[str] | None = None
    leaderboard: list[dict[str, Any]] | None = None
    selection_frequency: dict[str, float] | None = None
    given_baseline: dict[str, Floats] | None = None
    by_horizon: dict[int, list[float]] | None = None
    null_by_horizon: dict[int, list[float]] | None = None
    column_summaries: dict[str, ColumnSummary] | None = None
    prediction_summary: PredictionSummary | None = None
    held_out_ratio: float | None = None
    #: What making the choices on these rows adds to the first score. A blend's scores have it
    #: removed. Those of a refit to the rows that made the choices still hold it, and so do those
    #: of a comparison's best model once it is adjusted.
    optimism_removed: float = 0.0
    optimism_held: float = 0.0
    #: Where a column ties rows together, the score for a new value of it.
    new_value: NewValueScore | None = None
    #: What a slim file of two classes learns a new threshold from.
    binned: BinnedPredictions | None = None
    #: The held-out predictions as counts and the like, with which a report opens.
    tally: Tally | None = None
    #: What bounds on a risk over time need, beside the coefficients' covariance.
    curve_errors: CurveErrors | None = None

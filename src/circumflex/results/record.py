"""What a trained model holds, and the figures that are worked out from it."""

from __future__ import annotations

import contextlib
import copy
import warnings
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from circumflex.analysis.correction import corrected_scores
from circumflex.analysis.horizon import scores_by_horizon
from circumflex.analysis.summaries import ColumnSummary, draw_rows, summarise_columns
from circumflex.core.arrays import Array, Floats
from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError, CircumflexWarning, control_of, either, keyword
from circumflex.core.method import REGRESSION
from circumflex.core.notes import Note
from circumflex.core.outcome import Outcome
from circumflex.core.privacy import LEAST_ROWS
from circumflex.core.state import require
from circumflex.engine.experiment import Experiment
from circumflex.engine.history import History
from circumflex.engine.recipes import Adjusted, Fit, Recipe, Tuned, adjust_fit, with_searches
from circumflex.engine.runner import RunOptions, with_outputs
from circumflex.engine.scoring import Scoreboard, null_scores, resample_mean
from circumflex.intake import new_rows
from circumflex.intake.schema import Schema
from circumflex.intake.seen_rows import RowSketch, counted_share
from circumflex.intake.training_data import TrainingData
from circumflex.metrics.inference import held_out_ratio
from circumflex.metrics.metric import named_metric
from circumflex.metrics.predicted_rows import PredictedRows
from circumflex.pipeline.adjustment import Adjustment, including
from circumflex.pipeline.intervals import Interval, Smearing
from circumflex.pipeline.predictor import Predictor, StandIns
from circumflex.resampling.control import TrainControl
from circumflex.results import adjusting, finishing
from circumflex.results.facts import Estimates, TrainingFacts
from circumflex.storage.exposure import exposures

#: With this share of seen rows, scores are too good. A sketch must show it at this z.
_MANY_SEEN, _SURELY_SEEN = 0.25, 3.0


@dataclass(eq=False, repr=False)
class ModelRecord:
    """The state behind a `TrainedModel`, with what the rest of the library asks of it."""

    schema: Schema
    predictor: Predictor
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
    estimates: Estimates = field(default_factory=Estimates)
    # With rows of weight zero, which shape no fit: all rows, and their labels. Not in a slim file.
    all_rows: tuple[Dataset, pd.Index] | None = None

    @classmethod
    def of(cls, training: TrainingData, fit: Fit, options: RunOptions) -> Self:
        given_baseline, remarks = finishing.score_baseline(
            training.baseline, fit.history, fit.board
        )
        cautions = [*training.notes, *remarks, *finishing.constant_cautions(fit)]
        return cls(
            training.schema,
            fit.predictor,
            fit.board,
            TrainingFacts.of(fit, options.threads),
            training.control,
            [*(Note("data", message) for message in cautions), *fit.notes],
            fit.recipe,
            fit.chosen,
            fit.history,
            training.index,
            Estimates(
                given_baseline=given_baseline,
                kept=finishing.kept_shares(fit),
                members=fit.leaderboard,
                optimism_removed=fit.optimism,
                new_value=finishing.score_tie(training.tie, fit, options.threads, options.deadline),
            ),
            training.with_weightless,
        ).ignoring(finishing.unused_columns(fit))

    def adjusted(self, adjustment: Adjustment) -> Self:
        """A copy with one more adjustment, and with the scores that it then earns."""
        self.require_adjustable(adjustment)
        fit = self.with_recipe_adjusted(adjustment)
        kept = self.history is not None
        if self.history is not None and self.board.resample_names:
            again = adjust_fit(self.as_fit(), adjustment, self.facts.threads)
            fit.predictor, fit.board, fit.history = again.predictor, again.board, again.history
        else:
            fit.predictor = self.predictor.with_adjustments(
                including(self.predictor.adjustments, adjustment)
            )
            fit.board, more = adjusting.unscored(adjustment, self.board)
            fit.notes += more
        fit.estimates = adjusting.still_true(self.estimates, adjustment, self.board, kept)
        return fit

    def with_recipe_adjusted(self, adjustment: Adjustment) -> Self:
        """A copy that would learn the adjustment too, if it were refitted."""
        recipe, chosen = (
            each and Adjusted(each, adjustment) for each in (self.recipe, self.chosen)
        )
        return replace(self, notes=list(self.notes), recipe=recipe, chosen=chosen)

    def as_fit(self) -> Fit:
        history = self.kept_history()
        assert self.recipe is not None and self.chosen is not None
        return Fit(self.recipe, history, self.board, self.predictor, self.chosen, self.notes)

    def ignoring(self, names: list[str]) -> Self:
        """A copy for which new rows need not have these columns, since it makes no use of them."""
        if not names:
            return self
        steps = [StandIns.of(self.kept_history().data, names), *self.predictor.steps]
        schema = replace(self.schema, unused=tuple(names))
        return replace(self, schema=schema, predictor=replace(self.predictor, steps=steps))

    def corrected_performance(self) -> dict[str, float]:
        """The chosen metric with the optimism of tuning removed, and its 95% interval."""
        if self.estimates.corrected is None:
            self.resampled_history("A corrected score")
            scores, held = corrected_scores([self.contest]), self.estimates.optimism_held
            self.estimates.corrected = {name: value - held for name, value in scores.items()}
        return dict(self.estimates.corrected)

    @property
    def chose(self) -> bool:
        """Whether its score is the best of several, and so needs correcting."""
        return self.facts.n_scored > 1 or bool(
            self.estimates.choice or self.estimates.optimism_held
        )

    @property
    def on_other_scale(self) -> bool:
        """Whether it predicts a function of the user's column, such as its logarithm."""
        numeric = self.schema.outcome.is_among((*REGRESSION, "quantiles"))
        return numeric and self.schema.term.is_transformed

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
        self.kept_history(need)
        return self.as_fit().experiment

    def require_probabilities(self, need: str) -> None:
        outcome = self.schema.outcome
        if "probabilities" not in outcome.outputs:
            raise CircumflexError(
                f"{need} is for classes, and '{outcome.name}' is {outcome.noun}, so there are no "
                f"class probabilities. {outcome.what_to_ask}"
            )
        if not self.facts.probabilities:
            raise CircumflexError(
                f"{need} needs class probabilities, and the method '{self.facts.method}' gives "
                "none. Train one that does, such as 'glm' or 'ranger'."
            )

    def require_adjustable(self, adjustment: Adjustment) -> None:
        adjustment.check(self.schema.outcome)
        if adjustment.needs_outputs:
            self.require_probabilities(f"A {type(adjustment).__name__.lower()}")
        if adjustment.learns:
            self.resampled_history(f"Learning a {type(adjustment).__name__.lower()}")

    def held_out_predictions(self) -> PredictedRows:
        """The choice's held-out predictions, with probabilities even if that takes more fits."""
        return self.history_with_outputs.adjusted(np.array([self.board.chosen])).predictions(
            self.board.chosen
        )

    @property
    def contest(self) -> tuple[History, Scoreboard]:
        """The adjusted held-out predictions and the scores of all that it was chosen among."""
        return self.scored_history.with_dropped_as_chosen(self.board.chosen), self.board

    @cached_property
    def history_with_outputs(self) -> History:
        return with_outputs(self.resampled_history(), [self.board.chosen], self.facts.threads)

    def baseline_by_resample(self) -> Floats:
        if self.estimates.baseline is None:
            history = self.resampled_history("The baseline")
            design = self.predictor.transform(history.data.take(np.arange(1)))
            offset = (
                None if design.offset is None else self.predictor.transform(history.data).offset
            )
            unscored = np.isnan(self.board.by_resample[self.board.chosen])
            self.estimates.baseline = np.where(unscored, np.nan, null_scores(history, offset))
        return self.estimates.baseline

    def held_out_ratio(self) -> float | None:
        several = len(self.board.resample_names) > 1
        if self.estimates.held_out_ratio is None and self.history and several:
            self.estimates.held_out_ratio = held_out_ratio(self.history.experiment.resamples)
        return self.estimates.held_out_ratio

    def side_scores(self) -> dict[str, float]:
        """Further scores of the choice that every reader wants, where they take no more fits."""
        if self.estimates.side_scores is None and self.history and self.board.resample_names:
            known = {metric.name for metric in self.board.metrics}
            owners: tuple[Any, ...] = (self.schema.outcome, *self.history.experiment.adjustments)
            names = [n for each in owners for n in each.side_metrics if n not in known]
            chosen, scores = self.board.chosen, {}
            if names and self.history.held_out.has_outputs[chosen]:
                each = self.scored_history.scores(
                    tuple(map(named_metric, names)), np.array([chosen])
                )
                scores = dict(
                    zip(names, resample_mean(each[chosen], self.board.sizes).tolist(), strict=True)
                )
            self.estimates.side_scores = scores
        return self.estimates.side_scores or {}

    def settle(self) -> None:
        """Work out what needs the training rows or a metric's function, while they are here."""
        self.sketches()
        self.column_summaries()
        if self.on_other_scale:
            with contextlib.suppress(CircumflexError):
                self.smearing()
        if self.history is not None and self.board.resample_names:
            self.baseline_by_resample()
            self.corrected_performance()
            self.held_out_ratio()
            self.side_scores()
            self.estimates_by_horizon()
            if self.schema.outcome.is_among(REGRESSION):
                self.interval()

    def check_state(self) -> None:
        n_labels = None if self.index is None else len(self.index)
        require(n_labels == (None if self.history is None else len(self.history.data)), "the rows")
        shares = getattr(self.predictor.null, "shares", None)
        require(shares is None or shares.shape == (self.schema.outcome.n_classes,), "the classes")

    @cached_property
    def scored_history(self) -> History:
        return self.resampled_history().adjusted()

    def baselines_by_resample(self) -> dict[str, Floats]:
        return {"null": self.baseline_by_resample(), **(self.estimates.given_baseline or {})}

    def _steps_ahead(self) -> Array | None:
        steps = self.scored_history.steps_ahead()
        return None if steps is None else self.schema.within_lag(steps)

    def estimates_by_horizon(self) -> dict[int, list[float]]:
        if self.estimates.by_horizon is None and self.history and self.board.resample_names:
            self.estimates.by_horizon = scores_by_horizon(
                self.scored_history, self.board.chosen, self._steps_ahead()
            )
        return self.estimates.by_horizon or {}

    def column_summaries(self) -> dict[str, ColumnSummary]:
        if self.estimates.column_summaries is None and self.history is not None:
            self.estimates.column_summaries = summarise_columns(self.history.data)
        return self.estimates.column_summaries or {}

    def made_up_rows(self, n_rows: int, seed: int = 0) -> Dataset | None:
        """Rows whose columns are each spread as in training; None if there are no summaries."""
        summaries, columns = self.column_summaries(), self.schema.needed
        if not all(column.name in summaries for column in columns):
            return None
        return replace(draw_rows(summaries, columns, n_rows, seed), outcome=self.schema.outcome)

    def rows_or_training(self, new: Any, need: str, keyword: str) -> Dataset:
        if new is not None:
            if not len(frame := self.schema.frame(new)):
                raise CircumflexError(f"{need} needs some rows, and {keyword}= has none.")
            return self.schema.rows(frame)
        if self.history is None:
            raise CircumflexError(
                f"{need} needs rows to average over, and this model was saved without its "
                f"training rows. Give some in {keyword}=."
            )
        return self.history.data

    def predictions_for(self, new: Any, outcome: Outcome | None = None) -> PredictedRows:
        """Predictions beside the outcome of new rows. What is worth knowing is a warning."""
        schema = replace(self.schema, outcome=outcome or self.schema.outcome)
        rows, notes = new_rows.read_new_rows(new, schema)
        predictions, troubles = new_rows.predict_new_rows(self.predictor, schema, rows)
        if said := [*self.overlap_cautions(rows), *notes, *troubles]:
            warnings.warn(" ".join(said), CircumflexWarning, stacklevel=5)
        return predictions

    def overlap_cautions(self, rows: Dataset) -> list[str]:
        """A caution if many of the rows to score trained the model, or recalibrated it."""
        cautions = []
        for use in self.sketches():
            share = self.share_seen(rows, use, _SURELY_SEEN) or 0
            if share >= _MANY_SEEN:
                some = f"About {round(share * len(rows)):,} of these are rows"
                if share == 1:
                    some = "These are the rows"
                cautions.append(
                    f"{some} that {use} the model, so the scores are too good. Evaluate on rows "
                    "that it never saw, or read its resampled scores."
                )
        return cautions

    def share_seen(self, rows: Dataset, use: str, least_z: float) -> float | None:
        """The share of the `rows` that were put to a `use`; None if there is no telling."""
        sketch = self.sketches().get(use)
        share = None if sketch is None else sketch.share_of(rows, self.schema, least_z)
        if self.history is not None and use == "trained" and share not in (None, 1):
            return counted_share(rows, self.history.data, self.schema, least_z)
        return share

    def smearing(self) -> Smearing:
        if self.estimates.smearing is not None:
            return self.estimates.smearing
        need = "The mean on the original scale"
        if self.history is None:
            raise CircumflexError(
                f"{need} needs residuals, and this model was saved without any. Train it again "
                f"with resampling, or give {keyword('original_scale', True)} for the median."
            )
        if self.board.resample_names or not self.history.method.additive:
            # A flexible model's residuals on its own rows are too small.
            self.resampled_history(need)
            predictions = self.scored_history.predictions(self.board.chosen)
        else:
            predictions = new_rows.predict_new_rows(self.predictor, self.schema, self.history.data)[
                0
            ]
        self.estimates.smearing = Smearing.of(predictions)
        return self.estimates.smearing

    def interval(self) -> Interval:
        if self.estimates.interval is None:
            self.resampled_history("A conformal interval")
            interval = Interval(steps=self._steps_ahead()).learn(
                self.scored_history.predictions(self.board.chosen)
            )
            if self.on_other_scale:
                with contextlib.suppress(CircumflexError):
                    interval = interval.on_scale_of(self.schema.term.invert)
            self.estimates.interval = interval
        return self.estimates.interval

    def without_rows(self) -> Self:
        """A copy with only what a slim file holds."""
        self.settle()
        slim = replace(self, history=None, index=None, all_rows=None)
        if self.estimates.exposures is None and self.history is not None:
            settings = self.recipe, replace(self.schema, columns=())
            found = exposures(slim, settings, self.predictor, self.history.data)
            held_out = np.diff(self.history.held_out.edges)
            by_group = self.facts.scheme == "LOOCV" and len(self.board.resample_names) > 1
            if by_group and held_out.min() < LEAST_ROWS:
                found.append(f"the names of groups with fewer than {LEAST_ROWS} rows")
            self.estimates.exposures = found
        return slim

    def sketches(self) -> dict[str, RowSketch]:
        if self.estimates.sketches is None and self.history is not None:
            self.estimates.sketches = {"trained": RowSketch.of(self.history.data, self.schema)}
        return self.estimates.sketches or {}

    def __getstate__(self) -> dict[str, Any]:
        """A user's metric may be a lambda, which pickle refuses, so only its scores travel."""
        if all(metric.built_in for metric in self.board.metrics):
            return self._fields()
        self.settle()
        bare = tuple(metric.without_function() for metric in self.board.metrics)
        recipe, chosen = (
            with_searches(each, _without_functions) for each in (self.recipe, self.chosen)
        )
        history = self.history
        if history is not None:
            pipeline = with_searches(history.pipeline, _without_functions)
            experiment = replace(history.experiment, pipeline=pipeline)
            history = replace(history, experiment=experiment, metrics=bare)
        board = replace(self.board, metrics=bare)
        return self._fields() | {
            "board": board,
            "recipe": recipe,
            "chosen": chosen,
            "history": history,
        }

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return type(self)(**copy.deepcopy(self._fields(), memo))

    def _fields(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}


def _without_functions(tuned: Tuned) -> Tuned:
    return replace(tuned, metrics=tuple(metric.without_function() for metric in tuned.metrics))

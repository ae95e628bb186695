"""What `train` returns."""

from __future__ import annotations

import copy
import warnings
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from circumflex.analysis.correction import corrected_scores
from circumflex.core.arrays import Floats
from circumflex.core.dataset import Dataset
from circumflex.core.display import render
from circumflex.core.errors import CircumflexError, CircumflexWarning, match_name
from circumflex.core.files import PathLike
from circumflex.core.method import REGRESSION, Params
from circumflex.core.notes import Note
from circumflex.core.outcome import Task
from circumflex.core.plain import plain
from circumflex.core.state import require, storable
from circumflex.engine.experiment import Experiment
from circumflex.engine.history import History
from circumflex.engine.scoring import Scoreboard, mean_and_deviation, null_scores
from circumflex.engine.tuned import Tuned, with_outputs
from circumflex.metrics.answers import Answers
from circumflex.metrics.estimate import read_level
from circumflex.metrics.evaluation import Evaluation, evaluate_answers
from circumflex.metrics.metric import named_metric
from circumflex.pipeline.adjustment import Adjustment, including
from circumflex.pipeline.intervals import ClassicalInterval, Interval
from circumflex.pipeline.pipeline import Pipeline
from circumflex.pipeline.predictor import Predicted, Predictor
from circumflex.pipeline.stand_ins import StandIns
from circumflex.pipeline.threshold import Threshold
from circumflex.resampling.control import TrainControl
from circumflex.results import adjusting, new_rows, score_tables
from circumflex.results.facts import Estimates, TrainingFacts
from circumflex.results.schema import Schema
from circumflex.storage.model_file import write_model


class NoLeaderboard(CircumflexError, AttributeError):
    """So that `hasattr` answers False."""


@storable("trained_model")
@dataclass(eq=False, repr=False)
class TrainedModel:
    """A tuned and refitted model, with the scores that chose it.

    Attributes:
        notes: Remarks on the data, and each failure or warning with its resample and candidate.
        control: How it was resampled and chosen.

    >>> import circumflex as cx
    >>> fit = cx.train("mpg ~ wt", cx.load_dataset("mtcars"), method="lm")
    >>> fit.predict({"wt": [3.0]}).round(1).tolist()
    [21.3]
    """

    schema: Schema
    predictor: Predictor
    board: Scoreboard
    facts: TrainingFacts
    control: TrainControl
    notes: list[Note]
    # The search, and the pipeline that it chose. A slim file of format 1 has neither.
    tuned: Tuned | None
    pipeline: Pipeline | None
    # The training rows with their held-out predictions, and their labels. A slim file has neither.
    history: History | None
    index: pd.Index | None
    estimates: Estimates = field(default_factory=Estimates)

    @property
    def method(self) -> str:
        """The method's name."""
        return self.facts.method

    @property
    def task(self) -> Task:
        """`"classification"`, `"regression"`, or another kind of outcome."""
        return self.schema.outcome.task

    @property
    def classes(self) -> list[Any] | None:
        """The outcome's labels, in order; None if it has none."""
        return list(self.schema.outcome.classes) or None

    @property
    def positive(self) -> Any:
        """The event class, where there are two."""
        return self.schema.outcome.positive_label

    @property
    def threshold(self) -> float | None:
        """The probability of `positive` from which a row is predicted to be so."""
        if self.positive is None:
            return None
        threshold = 0.5
        for adjustment in self.predictor.adjustments:
            threshold = adjustment.threshold(threshold, self.schema.outcome)
        return threshold

    @property
    def metric(self) -> str:
        """The name of the metric that chose the model."""
        return self.board.metrics[0].name

    @property
    def predictors(self) -> list[str]:
        """The columns that new rows must have."""
        return list(dict.fromkeys(column.name for column in self.schema.needed))

    @property
    def selected(self) -> list[str]:
        """The predictors that `rfe` kept, the most important first; otherwise all of them."""
        return list(getattr(self.predictor.model, "selected", self.predictors))

    @property
    def results(self) -> pd.DataFrame:
        """One row per candidate: its parameters, then each metric and its `…SD`."""
        return score_tables.results_table(self.board)

    @property
    def best_tune(self) -> Params:
        """The chosen parameters."""
        return dict(self.board.candidates[self.board.chosen])

    @property
    def performance(self) -> dict[str, float]:
        """The choice's resampled scores. Empty without resampling."""
        return self._by_metric(self.board.means[self.board.chosen])

    @property
    def baseline(self) -> dict[str, float]:
        """The scores of a model with no predictors, on the same resamples."""
        if not self.board.resample_names:
            return {}
        return self._by_metric(mean_and_deviation(self.baseline_by_resample()[None])[0][0])

    @property
    def resample(self) -> pd.DataFrame:
        """The choice's scores in each resample."""
        return score_tables.resample_table(self.board)

    @property
    def predictions(self) -> pd.DataFrame:
        """The choice's held-out predictions, with their row and resample."""
        return score_tables.predictions_table(self._scored, self.board.chosen, self.index)

    @property
    def leaderboard(self) -> pd.DataFrame:
        """The models that `auto` tried: each one's own score, its weight, and what it adds."""
        if self.estimates.members is None:
            raise NoLeaderboard("Only auto() and compare() give a leaderboard. See .results.")
        return pd.DataFrame(self.estimates.members).set_index("model")

    @property
    def final_model(self) -> Any:
        """The estimator that was refitted on all rows."""
        model = self.predictor.model
        for adjustment in self.predictor.adjustments:
            model = adjustment.fold_into(model)
        return getattr(model, "estimator", model)

    def predict(self, new: Any = None, *, original_scale: bool = False) -> pd.Series:
        """A prediction for each row of `new`, or of the training data.

        A row that cannot be predicted gets a missing value, and a warning names the cause.
        `original_scale` undoes a transformed outcome, such as `log(price)`.
        """
        predicted, index = self._predict(new)
        term, outcome = self.schema.term, self.schema.outcome
        values = outcome.column(predicted.prediction.values, predicted.failed)
        if original_scale and self.on_other_scale:
            return pd.Series(term.invert(values), index, name=term.sources[0])
        return pd.Series(values, index, name=term.label)

    def predict_proba(self, new: Any = None) -> pd.DataFrame:
        """The probability of each class, one column per class."""
        self.require_probabilities("predict_proba()")
        predicted, index = self._predict(new)
        return pd.DataFrame(predicted.array("probabilities"), index, self.classes)

    def predict_interval(
        self,
        new: Any = None,
        level: float = 0.9,
        *,
        kind: str = "conformal",
        original_scale: bool = False,
    ) -> pd.DataFrame:
        """`lower` and `upper` bounds that hold a share `level` of new outcomes.

        They are conformal, from the held-out residuals. `kind="t"` gives lm's classical interval.
        """
        Interval().check(self.schema.outcome)
        predictor, level = self.predictor, read_level(level)
        if match_name("kind of interval", kind, ("conformal", "t")) == "t":
            predictor = replace(predictor, model=ClassicalInterval.of(predictor.model, level))
        else:
            interval = replace(self._interval(), level=level)
            again = [each for each in predictor.adjustments if each.part_of_fit]
            predictor = predictor.with_adjustments([*predictor.adjustments, interval, *again])
        predicted, index = self._predict(new, predictor)
        bounds = np.column_stack([predicted.array("lower"), predicted.array("upper")])
        if original_scale:
            bounds = np.sort(self.schema.term.invert(bounds), axis=1)
        return pd.DataFrame(bounds, index, ["lower", "upper"])

    def predict_members(self, new: Any = None) -> pd.DataFrame:
        """What each member of a bag or a stack predicts, one column per member."""
        if not hasattr(self.predictor.model, "member_models"):
            raise CircumflexError(
                f"The method '{self.method}' has no members. Train with bag(), or use stack()."
            )
        (rows, _), columns = self._rows(new), {}
        for name, member in self.predictor.model.member_models().items():
            predicted = replace(self.predictor, model=member).predict(rows)
            columns[name] = self.schema.outcome.column(
                predicted.prediction.values, predicted.failed
            )
        return pd.DataFrame(columns, self._predict(new)[1])

    def evaluate(
        self, new: Any, y: Any = None, *, weights: Any = None, groups: Any = None
    ) -> Evaluation:
        """Scores on new rows. The outcome is a column of `new`, or is given as `y`.

        A row that cannot be predicted is scored with the null model's prediction, and counted.
        The columns of `weights` and `groups` are those of training, unless they are given.
        """
        rows, notes = new_rows.read_new_rows(new, self.schema, y, weights, groups)
        answers, troubles = new_rows.answer(self.predictor, self.schema, rows)
        training = None if self.history is None else self.history.data
        notes += new_rows.overlap_cautions(rows, self.schema, training, self._fingerprint())
        if self.threshold not in (None, 0.5):
            notes.append(f"A row is '{self.positive}' from a probability of {self.threshold:.4g}.")
        return evaluate_answers(answers, self.board.metrics, notes + troubles)

    def with_threshold(
        self,
        rule: Any = None,
        *,
        sensitivity: float | None = None,
        specificity: float | None = None,
        costs: Any = None,
    ) -> TrainedModel:
        """A copy that classifies at another cut-off, chosen from the held-out predictions.

        Its scores are those at the new cut-off, which for each row is chosen from other rows.

        Args:
            rule: A probability, `"youden"` or `"f1"`.
            sensitivity: The least sensitivity to reach.
            specificity: The least specificity to reach.
            costs: The cost of a false positive, and that of a false negative.
        """
        return self.adjusted(
            Threshold.read(rule, sensitivity=sensitivity, specificity=specificity, costs=costs)
        )

    def adjusted(self, adjustment: Adjustment) -> TrainedModel:
        """A copy with one more adjustment, and with the scores that it then earns."""
        self.require_adjustable(adjustment)
        fit = replace(self, notes=list(self.notes))
        if self.tuned is not None and self.pipeline is not None:
            fit.tuned = replace(
                self.tuned, pipeline=self.tuned.pipeline.with_adjustment(adjustment)
            )
            fit.pipeline = self.pipeline.with_adjustment(adjustment)
        kept = self.history is not None
        if self.history is not None and self.board.resample_names:
            fit.predictor, fit.board, fit.history = adjusting.readjusted(
                adjustment, self.predictor, self.board, self.history, self.facts.threads
            )
        else:
            fit.predictor = self.predictor.with_adjustments(
                including(self.predictor.adjustments, adjustment)
            )
            fit.board, more = adjusting.unscored(adjustment, self.board)
            fit.notes += more
        fit.estimates = adjusting.still_true(self.estimates, adjustment, self.board, kept)
        return fit

    def ignoring(self, names: list[str]) -> TrainedModel:
        """A copy for which new rows need not have these columns, since it makes no use of them."""
        if not names:
            return self
        steps = [StandIns.of(self.kept_history().data, names), *self.predictor.steps]
        schema = replace(self.schema, unused=tuple(names))
        return replace(self, schema=schema, predictor=replace(self.predictor, steps=steps))

    def corrected_performance(self) -> dict[str, float]:
        """The chosen metric with the optimism of tuning removed, and its 95% interval."""
        if self.estimates.corrected is None:
            reported = self.performance[self.resampled_history("A corrected score").metrics[0].name]
            self.estimates.corrected = corrected_scores([self.contest], reported)
        return dict(self.estimates.corrected)

    def plot(self, metric: str | None = None, *, ax: Any = None) -> Any:
        """The tuning profile: the score against each tuned parameter, with the choice marked."""
        return render("profile_plot", self, metric, ax)

    def report(self, path: PathLike) -> None:
        """Write one HTML file, which works offline, with the data, notes, scores and plots."""
        render("write_model_report", self, path)

    def explore(self, path: PathLike, parameter: str | None = None) -> None:
        """Write the overfitting explorer: an HTML file with a slider over a tuned `parameter`."""
        render("write_explorer", self, path, parameter)

    def save(self, path: PathLike, *, slim: bool = True) -> None:
        """Write a file for `load`. `slim=False` keeps the training rows and held-out predictions.

        A warning says when prediction needs some of the rows, so that even a slim file has them.
        """
        self.settle()
        held = write_model(replace(self, history=None, index=None) if slim else self, path)
        if slim and held:
            message = f"'{path}' holds training rows, because prediction needs them: {held}."
            warnings.warn(message, CircumflexWarning, stacklevel=2)

    def to_dict(self) -> dict[str, Any]:
        """The scores and the choice as plain values for JSON."""
        names = ("method", "task", "classes", "positive", "threshold", "metric", "best_tune")
        contents: dict[str, Any] = plain(
            {
                **{name: getattr(self, name) for name in names},
                "performance": self.performance,
                "corrected_performance": self.corrected_performance() if self.chose else None,
                "baseline": self.baseline,
                "results": self.results.to_dict("records"),
                **({"leaderboard": self.estimates.members} if self.estimates.members else {}),
                "notes": [str(note) for note in self.notes],
            }
        )
        return contents

    @property
    def chose(self) -> bool:
        """Whether its score is the best of several, and so needs correcting."""
        return self.facts.n_scored > 1 or bool(self.estimates.choice)

    @property
    def on_other_scale(self) -> bool:
        """Whether it predicts a function of the user's column, such as its logarithm."""
        numeric = self.schema.outcome.is_among((*REGRESSION, "quantiles"))
        return numeric and self.schema.term.is_transformed

    def kept_history(self, need: str = "This") -> History:
        if self.history is None:
            raise CircumflexError(
                f"{need} needs the training rows, and this model was saved without them. "
                "Save it again with slim=False, or --no-slim."
            )
        return self.history

    def resampled_history(self, need: str = "This") -> History:
        if not self.board.resample_names:
            raise CircumflexError(
                f"{need} needs held-out predictions, and this model was not resampled. "
                "Train it with a control such as TrainControl('cv')."
            )
        return self.kept_history(need)

    def chosen_experiment(self, need: str) -> Experiment:
        """The chosen pipeline on the training rows and their resamples."""
        experiment = self.kept_history(need).experiment
        assert self.pipeline is not None
        return replace(experiment, pipeline=self.pipeline)

    def require_probabilities(self, need: str) -> None:
        outcome = self.schema.outcome
        if "probabilities" not in outcome.outputs:
            raise CircumflexError(
                f"{need} is for classes, and '{outcome.name}' is {outcome.noun}, so there are no "
                "class probabilities. Use predict() or predict_interval()."
            )
        if not self.facts.probabilities:
            raise CircumflexError(
                f"{need} needs class probabilities, and the method '{self.method}' gives none. "
                "Train one that does, such as 'glm' or 'ranger'."
            )

    def require_adjustable(self, adjustment: Adjustment) -> None:
        adjustment.check(self.schema.outcome)
        if adjustment.needs_outputs:
            self.require_probabilities(f"A {type(adjustment).__name__.lower()}")
        if adjustment.learns:
            self.resampled_history(f"Learning a {type(adjustment).__name__.lower()}")

    def held_out_answers(self) -> Answers:
        """The choice's held-out predictions, with probabilities even if that takes more fits."""
        return self.history_with_outputs.adjusted(np.array([self.board.chosen])).answers(
            self.board.chosen
        )

    @property
    def contest(self) -> tuple[History, Scoreboard]:
        """The adjusted held-out predictions and the scores of all that it was chosen among."""
        return self._scored.with_gaps_filled(self.board.chosen), self.board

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

    def side_scores(self) -> dict[str, float]:
        """Further scores of the choice that every reader wants, where they take no more fits."""
        if self.estimates.side_scores is None and self.history and self.board.resample_names:
            owners = (self.schema.outcome, *self.history.pipeline.adjustments)
            names = [n for each in owners for n in each.side_metrics if n not in self.performance]
            chosen, scores = self.board.chosen, {}
            if names and self.history.held_out.has_outputs[chosen]:
                each = self._scored.scores(tuple(map(named_metric, names)), np.array([chosen]))
                scores = dict(zip(names, mean_and_deviation(each)[0][chosen].tolist(), strict=True))
            self.estimates.side_scores = scores
        return self.estimates.side_scores or {}

    def settle(self) -> None:
        """Work out what needs the training rows or a metric's function, while they are here."""
        self._fingerprint()
        if self.history is not None and self.board.resample_names:
            self.baseline_by_resample()
            self.corrected_performance()
            self.side_scores()
            if self.schema.outcome.is_among(REGRESSION):
                self._interval()

    def check_state(self) -> None:
        n_labels = None if self.index is None else len(self.index)
        require(n_labels == (None if self.history is None else len(self.history.data)), "the rows")

    @cached_property
    def _scored(self) -> History:
        return self.resampled_history().adjusted()

    def _by_metric(self, scores: Floats) -> dict[str, float]:
        names = [metric.name for metric in self.board.metrics]
        return dict(zip(names, scores.tolist(), strict=True)) if self.board.resample_names else {}

    def _rows(self, new: Any) -> tuple[Dataset, Any]:
        if new is None:
            return self.kept_history("Predicting without new data").data, self.index
        frame = self.schema.frame(new)
        return self.schema.rows(frame), frame.index

    def _predict(self, new: Any, predictor: Predictor | None = None) -> tuple[Predicted, Any]:
        """It gives one warning, to the caller of the public method."""
        rows, index = self._rows(new)
        predicted = (predictor or self.predictor).predict(rows)
        if message := predicted.sentence("got no prediction"):
            warnings.warn(message, CircumflexWarning, stacklevel=3)
        return predicted, index

    def _interval(self) -> Interval:
        if self.estimates.interval is None:
            self.resampled_history("A conformal interval")
            self.estimates.interval = Interval().learn(self._scored.answers(self.board.chosen))
        return self.estimates.interval

    def _fingerprint(self) -> int | None:
        if self.estimates.fingerprint is None and self.history is not None:
            self.estimates.fingerprint = new_rows.table_fingerprint(self.history.data, self.schema)
        return self.estimates.fingerprint

    def __getstate__(self) -> dict[str, Any]:
        """A user's metric may be a lambda, which pickle refuses, so only its scores travel."""
        if all(metric.built_in for metric in self.board.metrics):
            return self._fields()
        self.settle()
        bare = tuple(metric.without_function() for metric in self.board.metrics)
        holders = {name: getattr(self, name) for name in ("board", "tuned", "history")}
        return self._fields() | {k: v and replace(v, metrics=bare) for k, v in holders.items()}

    def __deepcopy__(self, memo: dict[int, Any]) -> TrainedModel:
        return TrainedModel(**copy.deepcopy(self._fields(), memo))

    def _fields(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    def __repr__(self) -> str:
        return str(render("model_text", self))

    def _repr_html_(self) -> str:
        return str(render("model_fragment", self))


def require_trained(fit: Any, caller: str) -> TrainedModel:
    if not isinstance(fit, TrainedModel):
        raise CircumflexError(
            f"{caller} takes a model that train() returned, not a {type(fit).__name__}."
        )
    return fit

"""What `train` returns."""

from __future__ import annotations

import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from circumflex.core.arrays import Floats
from circumflex.core.dataset import Task
from circumflex.core.errors import CircumflexError, match_name
from circumflex.core.files import PathLike
from circumflex.core.method import Params
from circumflex.core.model import ForeignModel
from circumflex.core.notes import Note
from circumflex.core.plain import plain
from circumflex.core.state import require, storable
from circumflex.metrics.answers import Answers
from circumflex.metrics.estimate import read_level
from circumflex.metrics.evaluation import Evaluation, evaluate_answers
from circumflex.resampling.control import TrainControl
from circumflex.results import score_tables
from circumflex.results.correction import corrected_scores
from circumflex.results.facts import Facts
from circumflex.results.intervals import conformal_margins, margin_at
from circumflex.results.predicting import Predicted, Rows, answers_for, predict_rows
from circumflex.results.run import Run, predict_held_out
from circumflex.results.schema import Schema
from circumflex.results.thresholds import choose_threshold
from circumflex.tuning.chain import Chain
from circumflex.tuning.scoring import Scoreboard, mean_and_deviation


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
    chain: Chain
    board: Scoreboard
    facts: Facts
    control: TrainControl
    notes: list[Note]
    # None in a slim file.
    run: Run | None
    # The user's own threshold.
    cut: float | None = None
    # Figures that are worked out from the run on first use, and saved.
    settled: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def assemble(
        cls,
        schema: Schema,
        chain: Chain,
        board: Scoreboard,
        run: Run,
        control: TrainControl,
        notes: list[Note],
        seconds: float,
        n_fits: int,
    ) -> TrainedModel:
        return cls(schema, chain, board, Facts.of(run, seconds, n_fits), control, notes, run)

    @property
    def method(self) -> str:
        """The method's name."""
        return self.facts.method

    @property
    def task(self) -> Task:
        """`"classification"` or `"regression"`."""
        return self.schema.outcome.task

    @property
    def classes(self) -> list[Any] | None:
        """The outcome's labels, in order; None for regression."""
        return list(self.schema.outcome.classes) or None

    @property
    def positive(self) -> Any:
        """The event class, where there are two."""
        outcome = self.schema.outcome
        return outcome.classes[outcome.positive] if outcome.n_classes == 2 else None

    @property
    def threshold(self) -> float | None:
        """The probability of `positive` from which a row is predicted to be so."""
        if self.cut is not None or self.positive is None:
            return self.cut
        shift = np.ones(2) if self.chain.shift is None else self.chain.shift
        return float(shift[self.schema.outcome.positive] / shift.sum())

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
        return list(getattr(self.chain.model, "selected", self.predictors))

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
        answers = self.held_out_answers()
        return score_tables.predictions_table(answers, self.kept_run(), self.schema)

    @property
    def final_model(self) -> Any:
        """The estimator that was refitted on all rows."""
        model = self.chain.model
        return model.estimator if isinstance(model, ForeignModel) else model

    def predict(self, new: Any = None, *, original_scale: bool = False) -> pd.Series:
        """A prediction for each row of `new`, or of the training data.

        A row that cannot be predicted gets a missing value, and a warning names the cause.
        `original_scale` undoes a transformed outcome, such as `log(price)`.
        """
        predicted = self._predict(new)
        predicted.warn()
        values = self.schema.labelled(predicted.prediction.values, predicted.failed)
        term = self.schema.term
        if original_scale and term.is_transformed and not self.classes:
            return pd.Series(term.invert(values), predicted.index, name=term.sources[0])
        return pd.Series(values, predicted.index, name=term.label)

    def predict_proba(self, new: Any = None) -> pd.DataFrame:
        """The probability of each class, one column per class."""
        if not self.classes:
            raise CircumflexError(
                f"'{self.schema.outcome.name}' is a number, so there are no class probabilities. "
                "Use predict() or predict_interval()."
            )
        predicted = self._predict(new)
        if (shares := predicted.prediction.probabilities) is None:
            raise CircumflexError(f"The method '{self.method}' gives no class probabilities.")
        predicted.warn()
        shares = np.where(predicted.failed[:, None], np.nan, shares)
        return pd.DataFrame(shares, predicted.index, self.classes)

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
        if self.classes:
            raise CircumflexError(
                "An interval is for a number, and this model predicts classes. Use predict_proba()."
            )
        level, rows = read_level(level), self._rows(new)
        predicted = predict_rows(self.chain, rows)
        if match_name("kind of interval", kind, ("conformal", "t")) == "t":
            bounds = self._classical_interval(rows, predicted, level)
        else:
            margin = margin_at(self._margins(), level)
            bounds = predicted.prediction.values[:, None] + [-margin, margin]
        predicted.warn()
        bounds = np.where(predicted.failed[:, None], np.nan, bounds.clip(*self.chain.bounds))
        if original_scale:
            bounds = np.sort(self.schema.term.invert(bounds), axis=1)
        return pd.DataFrame(bounds, rows.index, ["lower", "upper"])

    def predict_members(self, new: Any = None) -> pd.DataFrame:
        """What each member of a bag or a stack predicts, one column per member."""
        if not hasattr(self.chain.model, "member_models"):
            raise CircumflexError(
                f"The method '{self.method}' has no members. Train with bag(), or use stack()."
            )
        rows = self._rows(new)
        columns = {}
        for name, member in self.chain.model.member_models().items():
            predicted = predict_rows(replace(self.chain, model=member), rows)
            columns[name] = self.schema.labelled(predicted.prediction.values, predicted.failed)
        predict_rows(self.chain, rows).warn()
        return pd.DataFrame(columns, rows.index)

    def evaluate(self, new: Any, y: Any = None, *, weights: Any = None) -> Evaluation:
        """Scores on new rows. The outcome is a column of `new`, or is given as `y`.

        A row that cannot be predicted is scored with the null model's prediction, and counted.
        """
        answers, notes = answers_for(new, y, weights, self.schema, self.chain, self.cut)
        if self.cut is not None:
            notes.append(f"A row is '{self.positive}' from a probability of {self.cut:.4g}.")
        return evaluate_answers(answers, self.board.metrics, notes)

    def with_threshold(
        self,
        rule: Any = None,
        *,
        sensitivity: float | None = None,
        specificity: float | None = None,
        costs: Any = None,
    ) -> TrainedModel:
        """A copy that classifies at another cut-off, chosen from the held-out predictions.

        Args:
            rule: A probability, `"youden"` or `"f1"`.
            sensitivity: The least sensitivity to reach.
            specificity: The least specificity to reach.
            costs: The cost of a false positive, and that of a false negative.
        """
        rules = {"sensitivity": sensitivity, "specificity": specificity, "costs": costs}
        cut = choose_threshold(self, rule, **rules)
        return replace(self, cut=cut, notes=list(self.notes))

    def corrected_performance(self) -> dict[str, float]:
        """The chosen metric with the optimism of tuning removed, and its 95% interval."""
        if "corrected" not in self.settled:
            run = self.resampled_run("A corrected score")
            reported = self.performance[self.metric]
            self.settled["corrected"] = corrected_scores([(run, self.board)], reported)
        return dict(self.settled["corrected"])

    def plot(self, metric: str | None = None, *, ax: Any = None) -> Any:
        """The tuning profile: the score against each tuned parameter, with the choice marked."""
        from circumflex.report.plots.profile import profile_plot

        return profile_plot(self, metric, ax)

    def report(self, path: PathLike) -> None:
        """Write one HTML file, which works offline, with the data, notes, scores and plots."""
        from circumflex.report.pages import write_model_report

        write_model_report(self, path)

    def explore(self, path: PathLike, parameter: str | None = None) -> None:
        """Write the overfitting explorer: an HTML file with a slider over a tuned `parameter`."""
        from circumflex.report.explorer import write_explorer

        write_explorer(self, path, parameter)

    def save(self, path: PathLike, *, slim: bool = False) -> None:
        """Write a file for `load`. `slim` leaves out the training rows and held-out predictions."""
        from circumflex.storage.model_file import write_model

        self.settle()
        write_model(replace(self, run=None) if slim else self, path)

    def to_dict(self) -> dict[str, Any]:
        """The scores and the choice as plain values for JSON."""
        names = ("method", "task", "classes", "positive", "threshold", "metric", "best_tune")
        chose = self.facts.n_complete > 1 or "corrected" in self.settled
        contents: dict[str, Any] = plain(
            {
                **{name: getattr(self, name) for name in names},
                "performance": self.performance,
                "corrected_performance": self.corrected_performance() if chose else None,
                "baseline": self.baseline,
                "results": self.results.to_dict("records"),
                "notes": [str(note) for note in self.notes],
            }
        )
        return contents

    def kept_run(self, need: str = "This") -> Run:
        if self.run is None:
            raise CircumflexError(
                f"{need} needs the training rows, and this model was saved without them. "
                "Save it again without slim=True."
            )
        return self.run

    def resampled_run(self, need: str = "This") -> Run:
        if not self.board.resample_names:
            raise CircumflexError(
                f"{need} needs held-out predictions, and this model was not resampled. "
                "Train it with a control such as TrainControl('cv')."
            )
        return self.kept_run(need)

    def held_out_answers(self) -> Answers:
        """The choice's held-out predictions, with probabilities if the method has any."""
        return self._held_out_answers

    def baseline_by_resample(self) -> Floats:
        if "baseline" not in self.settled:
            scores = self.resampled_run("The baseline").null_scores(self.board.metrics)
            unscored = np.isnan(self.board.by_resample[self.board.chosen])
            self.settled["baseline"] = np.where(unscored, np.nan, scores)
        return np.asarray(self.settled["baseline"])

    def settle(self) -> None:
        """Work out what needs the training rows or a metric's function, while they are here."""
        if self.run is not None and self.board.resample_names:
            self.baseline_by_resample()
            self.corrected_performance()
            if not self.classes and self.facts.scheme != "timeslice":
                self._margins()

    def check_state(self) -> None:
        require(isinstance(self.schema, Schema) and isinstance(self.chain, Chain), "the model")
        require(0 <= self.board.chosen < len(self.board.candidates), "the choice")

    @cached_property
    def _held_out_answers(self) -> Answers:
        run = self.resampled_run()
        experiment = run.experiment
        answers = run.held_out.answers(experiment.data, self.board.chosen)
        spared = answers.prediction.probabilities is None and experiment.method.probabilities
        if self.classes and spared:
            return predict_held_out(experiment, self.best_tune).answers(experiment.data, 0)
        return answers

    def _by_metric(self, scores: Floats) -> dict[str, float]:
        names = [metric.name for metric in self.board.metrics]
        return dict(zip(names, scores.tolist(), strict=True)) if self.board.resample_names else {}

    def _rows(self, new: Any) -> Rows:
        if new is not None:
            return Rows.of(self.schema.frame(new), self.schema)
        run = self.kept_run("Predicting without new data")
        return Rows(run.experiment.data, run.index, [])

    def _predict(self, new: Any) -> Predicted:
        return predict_rows(self.chain, self._rows(new), self.cut)

    def _margins(self) -> Floats:
        if self.facts.scheme == "timeslice":
            raise CircumflexError(
                "A conformal interval assumes that the rows' order does not matter, and this model "
                "was resampled by time. For lm, kind='t' gives the classical interval."
            )
        if "margins" not in self.settled:
            self.resampled_run("A conformal interval")
            self.settled["margins"] = conformal_margins(self.held_out_answers())
        return np.asarray(self.settled["margins"])

    def _classical_interval(self, rows: Rows, predicted: Predicted, level: float) -> Floats:
        if not hasattr(self.chain.model, "prediction_interval"):
            raise CircumflexError(f"kind='t' is for 'lm', not '{self.method}'. Leave it out.")
        bounds = np.full((len(rows.data), 2), np.nan)
        usable = np.flatnonzero(~predicted.failed)
        design = self.chain.transform(rows.data.take(usable))
        bounds[usable] = np.column_stack(self.chain.model.prediction_interval(design, level))
        return bounds

    def __getstate__(self) -> dict[str, Any]:
        """A user's metric may be a lambda, which pickle refuses, so only its scores travel."""
        board = self.board
        if not all(metric.built_in for metric in board.metrics):
            self.settle()
            board = replace(board, metrics=tuple(m.without_function() for m in board.metrics))
        return {name: vars(self)[name] for name in self.__dataclass_fields__} | {"board": board}

    def __deepcopy__(self, memo: dict[int, Any]) -> TrainedModel:
        fields = {name: vars(self)[name] for name in self.__dataclass_fields__}
        return TrainedModel(**copy.deepcopy(fields, memo))

    def __repr__(self) -> str:
        from circumflex.report.model_text import model_text

        return model_text(self)

    def _repr_html_(self) -> str:
        from circumflex.report.pages import model_fragment

        return model_fragment(self)


def require_trained(fit: Any, caller: str) -> TrainedModel:
    if not isinstance(fit, TrainedModel):
        raise CircumflexError(
            f"{caller} takes a model that train() returned, not a {type(fit).__name__}."
        )
    return fit

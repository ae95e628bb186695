"""What `train` returns."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from typing import Any

import pandas as pd

from circumflex.analysis.response import Response
from circumflex.core.arrays import Floats
from circumflex.core.display import plain, render
from circumflex.core.errors import CircumflexError, CircumflexWarning, keyword, match_name
from circumflex.core.files import PathLike
from circumflex.core.method import Params
from circumflex.core.outcome import Task
from circumflex.core.state import storable
from circumflex.intake import new_rows
from circumflex.metrics.evaluation import Evaluation, evaluate_predictions
from circumflex.metrics.inference import read_level
from circumflex.pipeline.intervals import OriginalScale
from circumflex.pipeline.probabilities import KINDS, Recalibration
from circumflex.pipeline.threshold import Threshold
from circumflex.results import coefficients, recalibrating, refitting, score_tables
from circumflex.results.explanation import Explanation, background_rows, explain_rows
from circumflex.results.predicting import PredictingModel
from circumflex.storage.model_file import write_model


class NotAvailable(CircumflexError, AttributeError):
    """A member that this model lacks, so that `hasattr` answers False."""


@storable("trained_model")
@dataclass(eq=False, repr=False)
class TrainedModel(PredictingModel):
    """A tuned and refitted model, with the scores that chose it.

    Attributes:
        notes: Remarks on the data, and each failure or warning with its resample and candidate.
        control: How it was resampled and chosen.

    >>> import circumflex as cx
    >>> fit = cx.train("mpg ~ wt", cx.load_dataset("mtcars"), method="lm")
    >>> fit.predict({"wt": [3.0]}).round(1).tolist()
    [21.3]
    """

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
        """The predictors that the model uses. Those of `rfe` come with the most important first."""
        return list(getattr(self.predictor.model, "selected", self.predictors))

    @property
    def selection_frequency(self) -> pd.Series:
        """For `rfe` and `sbf`: the share of the resamples in which each predictor was kept."""
        if self.estimates.kept is None:
            raise NotAvailable("Only a resampled rfe() or sbf() selects in each resample.")
        kept = pd.Series(self.estimates.kept, dtype=float, name="selection_frequency")
        return kept.reindex([c.name for c in self.schema.columns], fill_value=0).sort_values(
            ascending=False, kind="stable"
        )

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
        return dict(self.baselines.to_dict("index").get("null", {}))

    @property
    def baselines(self) -> pd.DataFrame:
        """The scores of the null model, and of any column that was given as `baseline`."""
        each = self.baselines_by_resample() if self.board.resample_names else {}
        means = {name: self._by_metric(self.board.average(s)) for name, s in each.items()}
        return pd.DataFrame.from_dict(means, orient="index")

    @property
    def by_horizon(self) -> pd.DataFrame:
        """The choice's scores by how many steps ahead it predicted, in time slices."""
        if not (scores := self.estimates_by_horizon()):
            raise NotAvailable(f"Steps ahead come from time slices. Train with {keyword('time')}.")
        names = [metric.name for metric in self.board.metrics]
        return pd.DataFrame.from_dict(scores, "index", columns=names).rename_axis("steps_ahead")

    @property
    def resample(self) -> pd.DataFrame:
        """The choice's scores in each resample."""
        return score_tables.resample_table(self.board)

    @property
    def predictions(self) -> pd.DataFrame:
        """The choice's held-out predictions, with their row and resample."""
        return score_tables.predictions_table(self.scored_history, self.board.chosen, self.index)

    @property
    def leaderboard(self) -> pd.DataFrame:
        """The models that `auto` tried: each one's own score, its weight, and what it adds."""
        if self.estimates.members is None:
            raise NotAvailable("Only auto() and compare() give a leaderboard. See .results.")
        return pd.DataFrame(self.estimates.members).set_index("model")

    @property
    def final_model(self) -> Any:
        """The estimator that was refitted on all rows. An equation includes any recalibration."""
        model = coefficients.shown_model(self)
        return getattr(model, "estimator", model)

    def evaluate(
        self,
        new: Any,
        y: Any = None,
        *,
        weights: Any = None,
        groups: Any = None,
        by: Any = None,
        original_scale: OriginalScale = False,
    ) -> Evaluation:
        """Scores on new rows, each with an interval. The outcome is in `new`, or is given as `y`.

        A row that cannot be predicted is scored with the null model's prediction, and counted.

        Args:
            new: The rows.
            y: Their outcome, if it is not among their columns.
            weights: A column's name or a value per row; by default the column used in training.
            groups: The same for rows that are not independent. The intervals allow for them.
            by: The same for subgroups to score. A number with many values is cut into quartiles.
            original_scale: For an outcome such as `log(price)`, score the median price, or with
                `"mean"` the mean price.
        """
        rows, notes = new_rows.read_new_rows(new, self.schema, y, weights, groups)
        predictions, troubles = new_rows.predict_new_rows(self.predictor, self.schema, rows)
        baseline, remarks = new_rows.baseline_of(new, self.schema, rows)
        notes += remarks
        rivals = {}
        if baseline is not None:
            rivals[baseline.name] = new_rows.predict_with_baseline(
                baseline, self.predictor, self.schema, rows
            )
        if (rescale := self.rescaling(original_scale)) is not None:
            undo, source = self.schema.term.invert, self.schema.term.sources[0]
            predictions = predictions.rescaled(undo, rescale, source)
            rivals = {name: each.rescaled(undo, undo, source) for name, each in rivals.items()}
            notes += self.rescaling_notes(original_scale)
        if self.threshold not in (None, 0.5):
            notes.append(f"A row is '{self.positive}' from a probability of {self.threshold:.4g}.")
        evaluation = evaluate_predictions(predictions, self.board.metrics, notes)
        evaluation.baselines = {
            name: evaluate_predictions(each, self.board.metrics) for name, each in rivals.items()
        }
        evaluation.cautions = [*self.overlap_cautions(rows), *troubles]
        if by is not None:
            evaluation.split_by(new_rows.column_beside(new, self.schema, by, "by").iloc[rows.rows])
        return evaluation

    def explain(
        self,
        new: Any,
        background: Any = None,
        *,
        label: Any = None,
        original_scale: OriginalScale = False,
        seed: int = 0,
    ) -> Explanation:
        """What each of your columns adds to each row's prediction, as Shapley values.

        Args:
            new: The rows to explain.
            background: The rows that they are set against, of which at most 100 are drawn. By
                default each column is drawn alone, from the model's summary of it in training.
            label: Of three or more classes, the one to explain; by default each row's likeliest.
            original_scale: For an outcome such as `log(price)`, explain the median price, or with
                `"mean"` the mean price.
            seed: Fixes the draws.
        """
        rows, index = (
            self.rows_or_training(new, "An explanation", "new"),
            self.schema.frame(new).index,
        )
        others = background_rows(self, background, seed)
        if self.schema.unused:
            others = others.select([others.names.index(name) for name in rows.names])
        response = Response(self.predictor, rows, self.rescaling(original_scale))
        measure = self.measure(response.labels, original_scale)
        return explain_rows(response, index, others, label, measure, seed).with_zeros(
            self.schema.unused
        )

    def coefficient_table(
        self, level: float = 0.95, exponentiate: bool = False, *, counts: bool = False
    ) -> pd.DataFrame:
        """The equation in the columns' own units: `estimate`, `lower`, `upper` and `p`.

        `term` is each row's term of the formula, and `term_p` is of the joint test of that term.
        `exponentiate` gives odds, rate or hazard ratios. A model whose tests would not be valid,
        as after a penalty, a selection or an imputation, has estimates alone.

        Tests do not depend on the weights' scale. Where the weights count repeated rows, `counts`
        gives R's errors and tests instead.
        """
        level = read_level(level)
        return coefficients.coefficient_table(self, level, exponentiate, counts)

    @property
    def knots(self) -> dict[str, list[float]]:
        """Each spline's knots, by its term. The first and the last are the boundary knots."""
        found = (getattr(step, "knots", {}) for step in self.predictor.steps)
        return {term: knots.tolist() for each in found for term, knots in each.items()}

    def calibrated(self, kind: str = "logistic", new: Any = None) -> TrainedModel:
        """A copy with recalibrated probabilities, whose scores come from other rows.

        Args:
            kind: `"logistic"` fits an intercept and a slope to the log-odds, `"intercept"` only
                the first, and `"isotonic"` any rising curve, which takes many rows.
            new: Rows with the outcome, to learn from in place of the held-out predictions. The
                copy's scores are then cross-validated on those, and it keeps no rows.
        """
        recalibration = Recalibration(match_name("kind of calibration", kind, KINDS))
        if new is None:
            return self.adjusted(recalibration)
        return recalibrating.adjusted_on(self, recalibration, new)

    def refit(self, new: Any, tune: bool = False, **keywords: Any) -> TrainedModel:
        """The same pipeline on other rows: its steps, parameters, calibration and threshold's rule.

        It is resampled as before, so it has scores of its own.

        Args:
            new: The rows, with the outcome.
            tune: Run the same search again, rather than keep the chosen parameters.
            **keywords: `weights`, `groups`, `time` and `control` in place of those of training,
                and `n_jobs`, `progress`, `checkpoint`, `time_limit` and `scheduler`.
        """
        return refitting.refit(self, new, tune, keywords)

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

    def plot(self, metric: str | None = None, *, ax: Any = None) -> Any:
        """The tuning profile: the score against each tuned parameter, with the choice marked."""
        return render("profile_plot", self, metric, ax)

    def report(
        self,
        path: PathLike,
        new: Any = None,
        *,
        by: Any = None,
        groups: Any = None,
        original_scale: OriginalScale = False,
        show_rows: bool = False,
    ) -> None:
        """Write one HTML file, which works offline: how good the model is, and what drives it.

        With `new` rows that have the outcome, it is a validation report, with calibration, drift
        and subgroups. The keywords are then as for `evaluate`.

        It holds no single row's values. `show_rows` adds them: a dot for each row, the columns'
        extremes, and the labels, words and subgroups that fewer than five rows have.
        """
        render("write_model_report", self, path, new, by, groups, original_scale, show_rows)

    def explore(self, path: PathLike, parameter: str | None = None) -> None:
        """Write the overfitting explorer: an HTML file with a slider over a tuned `parameter`.

        With one or two numeric predictors it draws the training rows, and so holds their values.
        """
        render("write_explorer", self, path, parameter)

    def save(self, path: PathLike, *, slim: bool = True) -> None:
        """Write a file for `load`. `slim=False` keeps the training rows and held-out predictions.

        A warning says when even a slim file holds rows, rare labels or single rows' values.
        """
        self.settle()
        held = write_model(self.without_rows() if slim else self, path)
        sentences = []
        if held:
            sentences.append(
                f"'{path}' holds training rows, because prediction needs them: {held}."
            )
        if found := self.estimates.exposures:
            sentences.append(f"Anyone with '{path}' can read {', and '.join(found)}.")
        if slim and sentences:
            advice = "Share it only as you would the table, or use auto, whose file holds none."
            warnings.warn(" ".join([*sentences, advice]), CircumflexWarning, stacklevel=2)

    def to_dict(self) -> dict[str, Any]:
        """The scores and the choice as plain values for JSON."""
        names = ("method", "task", "classes", "positive", "threshold", "metric", "best_tune")
        contents: dict[str, Any] = plain(
            {
                **{name: getattr(self, name) for name in names},
                "performance": self.performance,
                "corrected_performance": self.corrected_performance() if self.chose else None,
                "baseline": self.baseline,
                "baselines": self.baselines.to_dict("index"),
                "new_value": self.estimates.new_value and vars(self.estimates.new_value),
                "recipe": refitting.recipe_of(self),
                "results": self.results.to_dict("records"),
                **({"leaderboard": self.estimates.members} if self.estimates.members else {}),
                "notes": [str(note) for note in self.notes],
            }
        )
        return contents

    def _by_metric(self, scores: Floats) -> dict[str, float]:
        names = [metric.name for metric in self.board.metrics]
        return dict(zip(names, scores.tolist(), strict=True)) if self.board.resample_names else {}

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

"""What `train` returns, and `load`.

Predicting needs only the `TablePredictor`. All else is asked of the `Record`, whose modules are
imported, and whose part of a file is unpacked, when it is first wanted.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import pandas as pd

from circumflex import results
from circumflex.core.arguments import Label, Scheduler, TableLike, Values, checking_keywords
from circumflex.core.dataset import Dataset
from circumflex.core.display import render
from circumflex.core.errors import CircumflexError, CircumflexWarning, either, keyword, match_name
from circumflex.core.files import PathLike
from circumflex.core.method import FORECAST, REGRESSION, Params
from circumflex.core.notes import Note
from circumflex.core.outcome import Outcome, Task
from circumflex.metrics.inference import read_level
from circumflex.outcomes.survival import Survival
from circumflex.pipeline.adjustment import Adjustment
from circumflex.pipeline.intervals import ClassicalInterval, Interval, OriginalScale
from circumflex.pipeline.predictor import Predicted, Predictor
from circumflex.pipeline.probabilities import CALIBRATIONS, Recalibration
from circumflex.pipeline.threshold import Threshold
from circumflex.resampling.control import TrainControl
from circumflex.results.predicting import Rescale, TablePredictor
from circumflex.storage.model_file import read_model

if TYPE_CHECKING:
    from circumflex.engine.scoring import Scoreboard
    from circumflex.metrics.evaluation import Evaluation
    from circumflex.results.assumptions import Assumptions
    from circumflex.results.estimator import FrozenModel
    from circumflex.results.explanation import Explanation
    from circumflex.results.forecasting import Forecast
    from circumflex.results.page import Page
    from circumflex.results.record import Record, TrainingFacts
    from circumflex.results.score_card import ScoreCard


#: The default of a keyword for which None would mean "without any".
AS_TRAINED: Any = ...


class NotAvailable(CircumflexError, AttributeError):
    """A member that this model lacks, so that `hasattr` answers False."""


class TrainedModel:
    """A tuned and refitted model, with the scores that chose it.

    >>> import circumflex as cx
    >>> fit = cx.train("mpg ~ wt", cx.load_dataset("mtcars"), method="lm")
    >>> fit.predict({"wt": [3.0]}).round(1).tolist()
    [21.3]
    """

    def __init__(self, shipped: TablePredictor, read_record: Callable[[], Record]) -> None:
        self._shipped, self._read_record = shipped, read_record

    def predict(
        self, new: TableLike | None = None, *, original_scale: OriginalScale = False
    ) -> pd.Series:
        """A prediction for each row of `new`, or of the training data.

        A row that cannot be predicted gets a missing value, and a warning names the cause.
        For a transformed outcome, such as `log(price)`, `original_scale=True` undoes the function,
        which gives the median price. `"mean"` gives the mean, whose totals are right.
        """
        predicted, index = self._predict(new)
        term, rescale = self._shipped.schema.term, self._rescaling(original_scale)
        name = term.label if rescale is None else term.sources[0]
        return pd.Series(self._shipped.values_of(predicted, rescale), index, name=name)

    def predict_proba(self, new: TableLike | None = None) -> pd.DataFrame:
        """The probability of each class, one column per class."""
        self._shipped.require_probabilities("predict_proba()")
        predicted, index = self._predict(new)
        return pd.DataFrame(predicted.array("probabilities"), index, list(self._outcome.classes))

    def predict_survival(
        self, new: TableLike | None = None, times: float | Values | None = None
    ) -> pd.DataFrame:
        """The probability of no event by each of the `times`, one column per time.

        They are the `eval_times` by default, and may not pass the last follow-up in training.
        """
        outcome = self._outcome.asking("survival", times)
        if isinstance(outcome, Survival) and outcome.has_competing:
            raise CircumflexError(
                "Under competing risks, to be spared this event is not to survive. Use "
                "predict_risk(). For the chance of no event at all, train on them all as one."
            )
        predicted, index = self._predict(new, outcome=outcome)
        return pd.DataFrame(predicted.array("survival"), index, outcome.places)

    def predict_risk(
        self, new: TableLike | None = None, times: float | Values | None = None
    ) -> pd.DataFrame:
        """The probability of the event by each of the `times`, one column per time.

        It allows for any competing events. The `times` are as for `predict_survival`.

        >>> import circumflex as cx
        >>> fit = cx.train("Surv(rfstime, status) ~ nodes", cx.load_dataset("gbsg"), "coxph")
        >>> fit.predict_risk({"nodes": [1]}, [365, 1825]).round(2).to_dict("records")
        [{365: 0.06, 1825: 0.43}]
        """
        outcome = self._outcome.asking("survival", times)
        predicted, index = self._predict(new, outcome=outcome)
        return pd.DataFrame(1 - predicted.array("survival"), index, outcome.places)

    def predict_risk_interval(
        self, new: TableLike | None = None, times: float | Values | None = None, level: float = 0.95
    ) -> pd.DataFrame:
        """Each row's `risk`, with `lower` and `upper` confidence bounds from a regression's errors.

        The risk is that of the positive class, or else of the event by each of the `times`. Then
        the table has a line for each row and time.

        >>> import circumflex as cx
        >>> fit = cx.train("Surv(rfstime, status) ~ nodes", cx.load_dataset("gbsg"), "coxph")
        >>> fit.predict_risk_interval({"nodes": [1]}, 1825).round(2).to_dict("records")
        [{'risk': 0.43, 'lower': 0.39, 'upper': 0.48}]
        """
        confidence = results.uncertainty.Confidence.of_risks(self._record, read_level(level))
        outcome, (rows, index) = self._outcome, self._rows(new)
        if times is not None or not outcome.classes:
            outcome = outcome.asking("survival", times)
        predicted, _ = self._predict(new, outcome=outcome, found=(rows, index))
        return confidence.risk_table(predicted, replace(rows, outcome=outcome), index)

    def predict_quantiles(
        self, new: TableLike | None = None, *, original_scale: OriginalScale = False
    ) -> pd.DataFrame:
        """One column for each of the `quantiles` that it was trained with. They never cross."""
        outcome = self._outcome
        mend = outcome.what_to_ask
        if outcome.is_among(REGRESSION):
            mend = (
                f"Train with {keyword('quantiles', [0.1, 0.5, 0.9])}, or use "
                f"{either('predict_interval()', '--interval')}."
            )
        outcome.require(("quantiles",), "predict_quantiles() is for a model of quantiles", mend)
        predicted, index = self._predict(new)
        values = self._shipped.quantiles_of(predicted, self._rescaling(original_scale))
        return pd.DataFrame(values, index, list(outcome.output_columns(predicted.prediction)))

    def predict_interval(
        self,
        new: TableLike | None = None,
        level: float = 0.9,
        *,
        kind: Literal["conformal", "t"] = "conformal",
        original_scale: OriginalScale = False,
    ) -> pd.DataFrame:
        """`lower` and `upper` bounds that hold a share `level` of new outcomes.

        They are conformal, from the held-out residuals. `kind="t"` gives lm's classical interval.
        """
        if not self._outcome.is_among(REGRESSION) and results.uncertainty.bounds_risks(
            self._record
        ):
            mend = "For confidence bounds on a risk, use predict_risk_interval()."
            self._outcome.require(REGRESSION, "An interval is for a number", mend)
        Interval().check(self._outcome)
        predictor, level, found = self._shipped.predictor, read_level(level), self._rows(new)
        if match_name("kind of interval", kind, ("conformal", "t")) == "t":
            predictor = replace(predictor, model=ClassicalInterval(predictor.model, level))
        else:
            if self._shipped.interval is None:
                self._record.learn_interval()
            predictor = self._shipped.with_interval(level, found[0], new)
        predicted, index = self._predict(new, predictor, found=found)
        bounds = self._shipped.bounds_of(predicted, self._rescaling(original_scale))
        return pd.DataFrame(bounds, index, ["lower", "upper"])

    def forecast(
        self,
        future: TableLike | None = None,
        history: TableLike | None = None,
        level: float = 0.9,
        *,
        original_scale: OriginalScale = False,
    ) -> Forecast:
        """A row for each series and coming period, with `predicted`, `lower` and `upper`.

        The result is a pandas table, whose `plot()` draws the series.

        Args:
            future: The rows to forecast, with the other predictors. It is needed if there are any.
            history: Later rows, with the outcome. The forecast then starts after the last of them.
            level: The share of the coming values that the bounds are to hold.
            original_scale: As for `predict`.

        >>> import circumflex as cx
        >>> table = {"year": range(2001, 2021), "sales": range(100, 300, 10)}
        >>> fit = cx.train("sales ~ lag(sales, 1)", table, "lm", time="year", horizon=2)
        >>> fit.forecast()[["year", "predicted"]].round().to_numpy().tolist()
        [[2021.0, 300.0], [2022.0, 310.0]]
        """
        mend = f"Train with {keyword('time')} and {either('horizon=', '--forecast')}."
        subject = (
            f"{either('forecast()', 'That command')} is for a model that was trained to forecast"
        )
        self._outcome.require(FORECAST, subject, mend)
        if self._shipped.interval is None and self._record.has_held_out:
            self._record.learn_interval()
        level, rescale = read_level(level), self._rescaling(original_scale)
        return results.forecasting.forecast(self._shipped, future, history, level, rescale)

    def predict_members(self, new: TableLike | None = None) -> pd.DataFrame:
        """What each member of a bag or a stack predicts, one column per member."""
        predictor, outcome = self._shipped.predictor, self._outcome
        if not (members := predictor.model.member_models()):
            raise CircumflexError(
                f"The method '{self.method}' has no members. Use bag() or stack()."
            )
        (rows, _), columns = self._rows(new), {}
        for name, member in members.items():
            predicted = replace(predictor, model=member).predict(rows)
            columns[name] = outcome.column(predicted.prediction.values, predicted.failed)
        return pd.DataFrame(columns, self._predict(new)[1])

    @property
    def method(self) -> str:
        """The method's name."""
        return self._shipped.method

    @property
    def task(self) -> Task:
        """`"classification"`, `"regression"`, or another kind of outcome."""
        return self._outcome.task

    @property
    def classes(self) -> list[Any] | None:
        """The outcome's labels, in order; None if it has none."""
        return list(self._outcome.classes) or None

    @property
    def positive(self) -> Any:
        """The event class, where there are two."""
        return self._outcome.positive_label

    @property
    def threshold(self) -> float | None:
        """The probability of `positive` from which a row is predicted to be so."""
        return self._shipped.predictor.threshold(self._outcome)

    @property
    def metric(self) -> str:
        """The name of the metric that chose the model."""
        return self._board.metrics[0].name

    @property
    def predictors(self) -> list[str]:
        """The columns that new rows must have."""
        return list(dict.fromkeys(column.name for column in self._shipped.schema.needed))

    @property
    def selection_frequency(self) -> pd.Series:
        """After a selection: the share of the resamples in which each predictor was kept."""
        if (shares := self._record.estimates.selection_frequency) is None:
            raise NotAvailable(
                "Only a resampled rfe(), sbf(), gafs() or safs() selects in each resample."
            )
        every = {c.name: shares.get(c.name, 0.0) for c in self._shipped.schema.columns}
        kept = pd.Series(every, dtype=float, name="selection_frequency")
        return kept.sort_values(ascending=False, kind="stable")

    @property
    def results(self) -> pd.DataFrame:
        """One row per candidate: its parameters, then each metric and its `…SD`."""
        return self._board.by_candidate()

    @property
    def best_tune(self) -> Params:
        """The chosen parameters."""
        return dict(self._board.candidates[self._board.chosen])

    @property
    def performance(self) -> dict[str, float]:
        """The choice's resampled scores. Empty without resampling."""
        return self._record.by_metric(self._board.means[self._board.chosen])

    @property
    def baseline(self) -> dict[str, float]:
        """The scores of a model with no predictors, on the same resamples.

        For a forecast, that is the seasonal naive one.
        """
        return dict(self.baselines.to_dict("index").get(self._outcome.null_name, {}))

    @property
    def baselines(self) -> pd.DataFrame:
        """The scores of the null model, and of any column that was given as `baseline`."""
        each = self._record.baselines_by_resample() if self._board.resample_names else {}
        means = {name: self._record.by_metric(self._board.average(s)) for name, s in each.items()}
        return pd.DataFrame.from_dict(means, orient="index")

    @property
    def by_horizon(self) -> pd.DataFrame:
        """The choice's scores by how many steps ahead it predicted, in time slices."""
        if not (scores := self._record.estimates_by_horizon()):
            raise NotAvailable(f"Steps ahead come from time slices. Train with {keyword('time')}.")
        names = [metric.name for metric in self._board.metrics]
        return pd.DataFrame.from_dict(scores, "index", columns=names).rename_axis("steps_ahead")

    @property
    def resample(self) -> pd.DataFrame:
        """The choice's scores in each resample."""
        return self._board.of_choice()

    @property
    def leaderboard(self) -> pd.DataFrame:
        """The models that `auto` tried: each one's own score, its weight, and what it adds."""
        if self._record.estimates.leaderboard is None:
            raise NotAvailable("Only auto() and compare() give a leaderboard. See .results.")
        return pd.DataFrame(self._record.estimates.leaderboard).set_index("model")

    @property
    def selected(self) -> list[str]:
        """The predictors that the model uses. Those of `rfe` come with the most important first."""
        return self._shipped.predictor.model.selected_predictors() or self.predictors

    @property
    def predictions(self) -> pd.DataFrame:
        """The choice's held-out predictions, with their row and resample."""
        return self._record.scored_history.table(self._board.chosen, self._record.index)

    @property
    def notes(self) -> list[Note]:
        """Remarks on the data, and each failure or warning with its resample and candidate."""
        return self._record.notes

    @property
    def control(self) -> TrainControl:
        """How it was resampled and chosen."""
        return self._record.control

    @property
    def facts(self) -> TrainingFacts:
        """How it was trained, such as `n_rows`, `n_fits`, and the `resampling` in words."""
        return self._record.facts

    @property
    def final_model(self) -> Any:
        """The estimator that was refitted on all rows. An equation includes any recalibration."""
        return results.coefficients.shown_model(self._shipped.one_period_ahead()).for_user()

    @property
    def knots(self) -> dict[str, list[float]]:
        """Each spline's knots, by its term. The first and the last are the boundary knots."""
        return results.coefficients.spline_knots(self._shipped.one_period_ahead().predictor)

    def corrected_performance(self) -> dict[str, float]:
        """The chosen metric with the optimism of tuning removed, and its 95% interval."""
        return self._record.corrected_performance()

    def evaluate(
        self,
        new: TableLike,
        y: Values | None = None,
        *,
        weights: Values | None = None,
        groups: Values | Literal[False] | None = None,
        by: Values | None = None,
        original_scale: OriginalScale = False,
        against: TrainedModel | None = None,
        times: float | Values | None = None,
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
            against: Another model of the same outcome. The result's `against` then has the paired
                differences from it, with intervals, and a verdict.
            times: For a time to an event, when to score the risks; by default the `eval_times`.

        >>> import circumflex as cx
        >>> train, test = cx.train_test_split(cx.load_dataset("boston"), "medv", p=0.5)
        >>> old, new = (cx.train(f"medv ~ {terms}", train, "lm") for terms in ("age", "."))
        >>> new.evaluate(test, against=old).against
        This model beats the other: its RMSE is ...
        """
        evaluate, record = results.validating.evaluate, self._record.scored_at(times)
        return evaluate(record, new, y, weights, groups, by, original_scale, against)

    def explain(
        self,
        new: TableLike,
        background: TableLike | None = None,
        *,
        label: Label | None = None,
        original_scale: OriginalScale = False,
        time: float | None = None,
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
            time: For a time to an event, explain the risk by then, in place of the mean time.
            seed: Fixes the draws.
        """
        explain = results.explanation.explain
        return explain(self._record, new, background, label, original_scale, time, seed)

    def shortlist(
        self,
        new: TableLike,
        top: int | None = None,
        value: Values | None = None,
        reasons: int = 3,
        *,
        label: Label | None = None,
        times: float | Values | None = None,
        original_scale: OriginalScale = False,
    ) -> pd.DataFrame:
        """The rows of `new` in falling order of risk, with what raises each most, in words.

        The risk is the positive class's probability, or the predicted number. Tied rows keep their
        order, and those that cannot be predicted come last. `write_table` makes it a workbook.

        Args:
            new: The rows.
            top: How many to keep; by default all.
            value: A column's name or an amount per row. The order is then of the risk times that.
            reasons: The most to give for a row, as `reason_1` and so on.
            label: Of three or more classes, the one whose probability is the risk. Of ordered
                classes, it is the highest by default.
            times: For a time to an event, the risk is that of the event by the last of these, or
                of the `eval_times`.
            original_scale: For an outcome such as `log(price)`, as in `predict`.

        >>> import circumflex as cx
        >>> cars = cx.load_dataset("mtcars")
        >>> cx.train("mpg ~ wt + hp", cars, method="lm").shortlist(cars, 2)["reason_1"].tolist()
        ['wt is 1.615 (low)', 'wt is 1.835 (low)']
        """
        outputs = results.prediction_table.Outputs.of(self, original_scale, times=times)
        asked = results.shortlist.Shortlist.of(self._record, outputs, top, value, reasons, label)
        return asked.table(asked.rank(new))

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
        level, shipped = read_level(level), self._shipped.one_period_ahead()
        return results.coefficients.coefficient_table(shipped, level, exponentiate, counts)

    def contrast(
        self,
        first: Mapping[str, Any],
        second: Mapping[str, Any],
        exponentiate: bool = False,
        level: float = 0.95,
    ) -> pd.Series:
        """The linear predictor at the `first` values, less that at the `second`.

        It has the `estimate`, `lower`, `upper` and `p`, through any splines and interactions. A
        column that is not given is held at its typical value. `exponentiate` gives a ratio.

        >>> import circumflex as cx
        >>> fit = cx.train("Surv(rfstime, status) ~ rcs(age, 4)", cx.load_dataset("gbsg"), "coxph")
        >>> fit.contrast({"age": 30}, {"age": 50}, exponentiate=True).round(1).tolist()
        [3.3, 2.0, 5.5, 0.0]
        """
        contrast, level = results.uncertainty.contrast, read_level(level)
        return contrast(self._record, first, second, level, exponentiate)

    def check_assumptions(self, data: TableLike | None = None) -> Assumptions:
        """Tests of proportional hazards, proportional odds and linearity, with residuals to plot.

        A model that was saved without its rows needs them as `data`, and is fitted to them again.

        >>> import circumflex as cx
        >>> fit = cx.train("Surv(rfstime, status) ~ age", cx.load_dataset("gbsg"), "coxph")
        >>> fit.check_assumptions().table["test"].tolist()
        ['proportional hazards', 'proportional hazards', 'linearity']
        """
        results.assumptions.require_testable(self._record)
        fit = self if data is None else self.refit(data, control="none")
        return results.assumptions.check_assumptions(fit._record)

    def equation(self, time: float | None = None) -> str:
        """The whole model as lines that a reader can work out, and that also run as Python.

        It has the imputed values, the splines, the baseline survival at `time`, which is by
        default the last of the `eval_times`, and any recalibration and threshold.

        >>> import circumflex as cx
        >>> fit = cx.train("Surv(rfstime, status) ~ nodes", cx.load_dataset("gbsg"), "coxph")
        >>> fit.equation(1825).splitlines()[-1]
        'risk = 1 - baseline_survival ** exp(linear_predictor)'
        """
        return results.equation.equation(self, time)

    def score_card(
        self,
        time: float | None = None,
        new: TableLike | None = None,
        *,
        bands: Mapping[str, Sequence[float]] | None = None,
        unit: float | None = None,
    ) -> ScoreCard:
        """Whole points for each level or band of each column, and the risk for each total.

        Args:
            time: As for `equation`.
            new: The rows on which to measure what the rounding costs; by default the training
                rows, or made-up ones if the model has kept none.
            bands: For some columns, the values at which their bands after the first start.
            unit: What a point adds to the linear predictor.

        >>> import circumflex as cx
        >>> fit = cx.train("Surv(rfstime, status) ~ nodes", cx.load_dataset("gbsg"), "coxph")
        >>> card = fit.score_card(1825, bands={"nodes": [4, 10]}, unit=0.25)
        >>> card.points[["value", "points"]].to_numpy().tolist()
        [['under 4', 0], ['4 to 9', 1], ['10 or more', 3]]
        """
        return results.score_card.score_card(self, time, new, bands, unit)

    def adjusted(self, adjustment: Adjustment) -> TrainedModel:
        """A copy with an `Adjustment` of your own, and with the scores that it then earns."""
        return trained_model(results.adjusting.adjusted(self._record, adjustment))

    def calibrated(
        self,
        kind: Literal["logistic", "isotonic", "intercept"] = "logistic",
        new: TableLike | None = None,
    ) -> TrainedModel:
        """A copy with recalibrated probabilities or risks, whose scores come from other rows.

        Args:
            kind: `"logistic"` fits an intercept and a slope to the log-odds, `"intercept"` only
                the first, and `"isotonic"` any rising curve, which takes many rows. For a time to
                an event, the first two work on the log of the cumulative hazard.
            new: Rows with the outcome, to learn from in place of the held-out predictions. The
                copy's scores are then cross-validated on those, and it keeps no rows.
        """
        recalibration = Recalibration(match_name("kind of calibration", kind, CALIBRATIONS))
        if new is None:
            return self.adjusted(recalibration)
        return trained_model(results.adjusting.adjusted_on(self._record, recalibration, new))

    def with_threshold(
        self,
        rule: float | str | Mapping[str, Any] | None = None,
        *,
        sensitivity: float | None = None,
        specificity: float | None = None,
        costs: Sequence[float] | Mapping[str, float] | None = None,
    ) -> TrainedModel:
        """A copy that classifies at another cut-off, chosen from the held-out predictions.

        Its scores are those at the new cut-off, which for each row is chosen from other rows.

        Args:
            rule: A probability, `"youden"` or `"f1"`.
            sensitivity: The least sensitivity to reach.
            specificity: The least specificity to reach.
            costs: The cost of a false positive, and that of a false negative.
        """
        given = {"sensitivity": sensitivity, "specificity": specificity, "costs": costs}
        return self.adjusted(Threshold.read(rule, **given))

    @checking_keywords
    def refit(
        self,
        new: TableLike,
        tune: bool = False,
        *,
        control: TrainControl | str | None = None,
        weights: Values | Literal[False] | None = AS_TRAINED,
        groups: Values | Literal[False] | None = AS_TRAINED,
        time: Values | None = AS_TRAINED,
        n_jobs: int | None = None,
        progress: bool | None = None,
        checkpoint: PathLike | None = None,
        time_limit: float | None = None,
        scheduler: Scheduler | None = None,
    ) -> TrainedModel:
        """The same pipeline on other rows: its steps, parameters, calibration and threshold's rule.

        It is resampled as before, so it has scores of its own. The keywords are those of `train`.
        `control`, `weights`, `groups` and `time` are as in training, unless they are given.

        Args:
            new: The rows, with the outcome.
            tune: Run the same search again, rather than keep the chosen parameters.
        """
        roles = {"weights": weights, "groups": groups, "time": time}
        given: dict[str, Any] = {k: v for k, v in roles.items() if v is not AS_TRAINED}
        if control is not None:
            given["control"] = control
        running = n_jobs, progress, checkpoint, time_limit, scheduler
        return trained_model(results.refitting.refit(self._record, new, tune, given, running))

    def as_estimator(self, *, original_scale: OriginalScale = False) -> FrozenModel:
        """This model as a fitted scikit-learn estimator, with its threshold and recalibration.

        `clone` and `fit` leave it as it is, so score it on rows that it never saw. To train it
        anew in each fold, use `Trainer`. `original_scale` is as for `predict`.

        >>> import circumflex as cx
        >>> iris = cx.load_dataset("iris")
        >>> estimator = cx.train("Species ~ .", iris[::2], "lda").as_estimator()
        >>> round(estimator.score(iris[1::2], iris["Species"][1::2]), 2)
        0.96
        """
        return results.estimator.FrozenModel(self, original_scale)

    def plot(self, metric: str | None = None, *, ax: Any = None) -> Any:
        """The tuning profile: the score against each tuned parameter, with the choice marked."""
        return render("profile_plot", self, metric, ax)

    def report(
        self,
        path: PathLike | None = None,
        new: TableLike | None = None,
        *,
        by: Values | None = None,
        groups: Values | None = None,
        original_scale: OriginalScale = False,
        against: TrainedModel | None = None,
        times: float | Values | None = None,
        show_rows: bool = False,
    ) -> Page | None:
        """One HTML page, which works offline: how good the model is, and what drives it.

        It is written to `path`. Without one it is returned: a notebook shows it, and its `html` is
        the whole page.

        With `new` rows that have the outcome, it is a validation report, with calibration, drift
        and subgroups. The keywords are then as for `evaluate`.

        It holds no single row's values. `show_rows` adds them: a dot for each row, the columns'
        extremes, and the labels, words and subgroups that fewer than five rows have.

        >>> import circumflex as cx
        >>> cx.train("mpg ~ wt", cx.load_dataset("mtcars"), method="lm").report()
        <Report: A model that predicts mpg. See .html, or .save(path)>
        """
        if new is None and times is not None:
            raise CircumflexError(
                f"{keyword('times')} is for a report on new rows. Give some, or train with "
                f"{keyword('eval_times')}."
            )
        fit = self if times is None else trained_model(self._record.scored_at(times))
        asked = new, by, groups, original_scale, against, show_rows
        page: Page | None = render("model_report", fit, path, *asked)
        return page

    def explore(self, path: PathLike, parameter: str | None = None) -> None:
        """Write the overfitting explorer: an HTML file with a slider over a tuned `parameter`.

        With one or two numeric predictors it draws the training rows, and so holds their values.
        """
        render("write_explorer", self, path, parameter)

    def save(self, path: PathLike, *, slim: bool = True) -> None:
        """Write a file for `load`. `slim=False` keeps the training rows and held-out predictions.

        A warning says when even a slim file holds rows, rare labels or single rows' values.
        """
        results.saving.save(self._record, path, slim)

    def to_dict(self) -> dict[str, Any]:
        """The scores and the choice as plain values for JSON."""
        return results.saving.as_plain_values(self)

    def to_sql(
        self,
        table: str | Sequence[str],
        dialect: str = "duckdb",
        *,
        keep: str | Iterable[str] | None = None,
        original_scale: OriginalScale = False,
        times: float | Values | None = None,
    ) -> str:
        """One SELECT that gives the `predict` command's columns for each row of a database's table.

        Args:
            table: Its name, such as `"sales.customers"`, or a list of that name's parts.
            dialect: `"duckdb"`, `"postgres"` or `"sqlite"`. SQLGlot's others are not tested.
            keep: The table's own columns to put first, such as an identifier.
            original_scale: As for `predict`.
            times: As for `predict_survival`.

        >>> import circumflex as cx, sqlite3
        >>> fit = cx.train("mpg ~ wt", cx.load_dataset("mtcars"), method="lm")
        >>> database = sqlite3.connect(":memory:")
        >>> _ = database.execute("CREATE TABLE cars AS SELECT 3.0 AS wt")
        >>> database.execute(fit.to_sql("cars", "sqlite")).fetchall()
        [(21.25...,)]
        >>> database.close()
        """
        outputs = results.prediction_table.Outputs.of(self, original_scale, times=times)
        return results.exporting.to_sql(outputs, table, dialect, keep)

    def to_onnx(
        self,
        path: PathLike,
        *,
        original_scale: OriginalScale = False,
        times: float | Values | None = None,
    ) -> None:
        """Write an ONNX file, with an input for each of the `predictors` and `to_sql`'s outputs.

        Numbers are doubles, with NaN for missing. Categories are strings, with "" for missing.
        Dates are doubles, of seconds since 1970. It needs the extra `onnx`.

        >>> import circumflex as cx, onnx, pathlib, tempfile
        >>> path = pathlib.Path(tempfile.mkdtemp(), "cars.onnx")
        >>> cx.train("mpg ~ wt", cx.load_dataset("mtcars"), method="lm").to_onnx(path)
        >>> graph = onnx.load(path).graph
        >>> [each.name for each in (*graph.input, *graph.output)]
        ['wt', 'predicted']
        """
        outputs = results.prediction_table.Outputs.of(self, original_scale, times=times)
        results.exporting.to_onnx(outputs, path)

    @cached_property
    def _record(self) -> Record:
        return self._read_record()

    @property
    def _outcome(self) -> Outcome:
        return self._shipped.schema.outcome

    @property
    def _board(self) -> Scoreboard:
        return self._record.board

    def _rows(self, new: Any) -> tuple[Dataset, Any]:
        if new is not None:
            return self._shipped.rows(new)
        if self._outcome.is_among(FORECAST):
            raise CircumflexError(
                "A forecast is of later periods than its training rows. Use forecast(), or "
                ".predictions for what it forecast from the held-out origins."
            )
        history = self._record.kept_history("Predicting without new data")
        return self._record.all_rows or (history.data, self._record.index)

    def _rescaling(self, original_scale: OriginalScale) -> Rescale | None:
        if self._shipped.lacks_smearing(original_scale):
            self._record.learn_smearing()
        return self._shipped.rescaling(original_scale)

    def _predict(
        self,
        new: Any,
        predictor: Predictor | None = None,
        outcome: Outcome | None = None,
        found: tuple[Dataset, Any] | None = None,
    ) -> tuple[Predicted, Any]:
        """It gives one warning, to the caller of the public method. `found` is `_rows(new)`."""
        rows, index = found or self._rows(new)
        rows = rows if outcome is None else replace(rows, outcome=outcome)
        predicted = (predictor or self._shipped.predictor).predict(rows)
        if troubles := predicted.troubles():
            warnings.warn(CircumflexWarning(troubles), stacklevel=3)
        return predicted, index

    def __reduce__(self) -> tuple[Any, ...]:
        return trained_model, (self._record,)

    def __repr__(self) -> str:
        return str(render("model_text", self))

    def _repr_html_(self) -> str:
        return str(render("model_fragment", self))


def load(path: PathLike, *, trusted: Iterable[str] = ()) -> TrainedModel:
    """Open a model that `save` wrote. No code in the file is run.

    A model with an estimator of your own may hold types outside the fixed list. The refusal names
    them; pass those that you trust as `trusted`.

    >>> import circumflex as cx, pathlib, tempfile
    >>> path = pathlib.Path(tempfile.mkdtemp(), "cars.cx")
    >>> cx.train("mpg ~ wt", cx.load_dataset("mtcars"), method="lm").save(path)
    >>> cx.load(path).predict({"wt": [3.0]}).round(1).tolist()
    [21.3]
    """
    names = [trusted] if isinstance(trusted, str) else list(trusted)
    return TrainedModel(*read_model(path, TablePredictor, names))


def trained_model(record: Record) -> TrainedModel:
    return TrainedModel(record.shipped, lambda: record)


def record_of(fit: Any, caller: str = "This") -> Record:
    """What is behind a trained model. Anything else is refused, in the name of the `caller`."""
    if not isinstance(fit, TrainedModel):
        raise CircumflexError(
            f"{caller} takes a model that train() returned, not a {type(fit).__name__}."
        )
    return fit._record


def shipped_part(fit: TrainedModel) -> TablePredictor:
    return fit._shipped

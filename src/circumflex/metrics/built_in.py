"""The metrics that have names, computed for many candidates under many weightings at once."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from circumflex.core.arrays import Array, Floats, Ints, blocks
from circumflex.core.model import Prediction
from circumflex.core.outcome import Outcome, OutcomeKind, Task
from circumflex.metrics import calibration, censored, risk_calibration
from circumflex.metrics.auc import Ranking
from circumflex.metrics.inference import Estimate
from circumflex.metrics.predicted_rows import PredictedRows, ScoredRows

_LEAST_PROBABILITY = 1e-15
_LEAST_MEAN = 1e-3
_ROUNDING = 1e-12
_RANKED_CELLS = 2**17


class Tally:
    """The built-in metrics, over the sums that they share.

    `prediction` is stacked; `weights` is (weightings, rows).

    Each metric answers (weightings, candidates). It is NaN only where the observed rows leave
    it undefined, and so for all candidates alike. The caller silences numpy's warnings.
    """

    def __init__(
        self,
        outcome: Outcome,
        observed: Array,
        prediction: Prediction,
        weights: Floats,
        series: Ints | None = None,
    ) -> None:
        self.outcome = outcome
        self.observed = observed
        self.prediction = prediction
        self.weights = weights
        self.series = series
        self.total: Floats = weights.sum(axis=1, keepdims=True)

    def candidate_blocks(self, most_cells: int) -> Iterator[slice]:
        """For a metric that needs memory for every row, weighting and candidate."""
        return blocks(len(self.prediction.values), self.weights.size, most_cells)

    def rmse(self) -> Floats:
        return np.sqrt(self._squared_error)

    def mae(self) -> Floats:
        return self._mean(np.abs(self._errors))

    def mape(self) -> Floats:
        """As a fraction, as scikit-learn has it. It is undefined where an outcome is 0."""
        zero = self.observed == 0
        means = self._mean(np.abs(self._errors / np.where(zero, 1, self.observed)))
        return np.where((self.weights @ zero)[:, np.newaxis] > 0, np.nan, means)

    def wape(self) -> Floats:
        """The absolute errors' sum over that of the outcomes. It is undefined where all are 0."""
        sizes = self._mean(np.abs(self.observed)[np.newaxis])
        return np.where(sizes > 0, self.mae() / sizes, np.nan)

    def mase(self) -> Floats:
        """Each series counts once, however many of the rows it has (Hyndman and Koehler 2006)."""
        assert self.series is not None
        shares = self.weights / np.bincount(self.series)[self.series]
        errors = np.abs(self._errors) / self.outcome.error_scales(self.series)
        return np.asarray(shares @ errors.T / shares.sum(axis=1, keepdims=True))

    def deviance(self) -> Floats:
        """The mean unit deviance, of the Tweedie family with the outcome's `power`."""
        power, y = self.outcome.power, self.observed
        if not power:
            return self._squared_error
        # A model may predict what the family rules out. That costs much, but not everything.
        mu = np.maximum(self.prediction.values, _LEAST_MEAN * np.abs(y).mean() + 1e-300)
        if power == 1:
            return self._mean(2 * (y * np.log(np.where(y == 0, 1, y / mu)) - y + mu))
        if power == 2:
            return self._mean(2 * (np.log(mu / y) + y / mu - 1))
        low, high = 1 - power, 2 - power
        return self._mean(2 * (y**high / (low * high) - y * mu**low / low + mu**high / high))

    def pinball(self) -> Floats:
        """The mean over the quantiles."""
        levels = np.array(self.outcome.quantiles or 0.5)
        misses = self.observed[:, None] - self.prediction.arrays["quantiles"]
        return self._mean(np.maximum(levels * misses, (levels - 1) * misses).mean(axis=-1))

    def r2(self) -> Floats:
        return 1 - self._squared_error / self._observed_variance

    def squared_correlation(self) -> Floats:
        values, pooled = self.prediction.values, self.weights.sum(axis=0)
        centred = values - (values @ pooled / pooled.sum())[:, np.newaxis]
        square = self._mean(centred**2)
        variance = square - self._mean(centred) ** 2
        covariance = (self.weights * self._observed_centred) @ centred.T / self.total
        explained = np.where(variance > _ROUNDING * square, covariance**2 / variance, 0)
        return np.minimum(explained / self._observed_variance, 1)

    def accuracy(self) -> Floats:
        return self._mean(self._correct)

    def kappa(self) -> Floats:
        _, predicted = self._hits_and_predicted
        chance = (self._actual * predicted).sum(axis=0) / self.total**2
        varied = (self._actual > 0).sum(axis=0) > 1
        return np.where(varied, (self.accuracy() - chance) / (1 - chance), np.nan)

    def weighted_kappa(self) -> Floats:
        """With quadratic weights (Cohen 1968)."""
        values, observed = self.prediction.values, self.observed[np.newaxis]
        by_chance = (
            self._mean(values**2)
            + self._mean(observed**2)
            - 2 * self._mean(values) * self._mean(observed)
        )
        varied = (self._actual > 0).sum(axis=0) > 1
        # Rounded, so that a constant prediction scores 0 and not 2e-16.
        return np.where(varied, np.round(1 - self._squared_error / by_chance, 13), np.nan)

    def ranked_probability(self) -> Floats:
        """The mean Brier score of "at most this class", over all classes but the last."""
        at_most = self.observed[:, None] <= np.arange(self.outcome.n_classes - 1)
        return self._mean(np.square(self._shares.cumsum(axis=-1)[..., :-1] - at_most).mean(axis=-1))

    def sensitivity(self) -> Floats:
        hits, _ = self._hits_and_predicted
        return self._of_classes(hits / self._actual)

    def specificity(self) -> Floats:
        hits, predicted = self._hits_and_predicted
        if self.outcome.n_classes == 2:
            other = 1 - self.outcome.positive
            share: Floats = hits[other] / self._actual[other]
            return share
        rest = self._actual.sum(axis=0) - self._actual
        return self._of_classes(np.where(rest > 0, 1 - (predicted - hits) / rest, np.nan))

    def precision(self) -> Floats:
        hits, predicted = self._hits_and_predicted
        return self._of_classes(np.where(predicted > 0, hits / predicted, 0))

    def f1(self) -> Floats:
        hits, predicted = self._hits_and_predicted
        return self._of_classes(2 * hits / (predicted + self._actual))

    def balanced_accuracy(self) -> Floats:
        return (self.sensitivity() + self.specificity()) / 2

    def roc_area(self) -> Floats:
        return self._ranked(Ranking.roc_area)

    def pr_area(self) -> Floats:
        return self._ranked(Ranking.average_precision)

    def log_loss(self) -> Floats:
        return self._mean(-np.log(np.maximum(self._share_of_truth, _LEAST_PROBABILITY)))

    def brier(self) -> Floats:
        if self.outcome.n_classes == 2:
            return self._mean((1 - self._share_of_truth) ** 2)
        squares = np.einsum("crk,crk->cr", self._shares, self._shares)
        return self._mean(np.maximum(squares - 2 * self._share_of_truth + 1, 0))

    def calibration_slope(self) -> Floats:
        slopes = np.full((len(self.weights), len(self.prediction.values)), np.nan)
        for at in np.ndindex(slopes.shape):
            weights, prediction = self.weights[at[0]], self.prediction[at[1]]
            rows = PredictedRows(self.outcome, self.observed, prediction, weights)
            slopes[at] = estimate_slope(rows).value
        return slopes

    def _mean(self, terms: Array) -> Floats:
        means: Floats = self.weights @ terms.astype(np.float64, copy=False).T / self.total
        return means

    @cached_property
    def _errors(self) -> Floats:
        return np.subtract(self.prediction.values, self.observed, dtype=np.float64)

    @cached_property
    def _squared_error(self) -> Floats:
        return self._mean(self._errors**2)

    @cached_property
    def _observed_centred(self) -> Floats:
        centred: Floats = self.observed - self._mean(self.observed[np.newaxis])
        return centred

    @cached_property
    def _observed_variance(self) -> Floats:
        """NaN for a constant outcome, whose centred values are all one rounding error."""
        weighted = self.weights * self._observed_centred / self.total
        square = np.einsum("br,br->b", weighted, self._observed_centred)
        variance = square - weighted.sum(axis=1) ** 2
        return np.where(variance > _ROUNDING * square, variance, np.nan)[:, np.newaxis]

    @cached_property
    def _correct(self) -> Array:
        correct: Array = self.prediction.values == self.observed
        return correct

    @cached_property
    def _actual(self) -> Floats:
        """The weight of each observed class: (classes, weightings, 1)."""
        n_classes = self.outcome.n_classes
        sums = [np.bincount(self.observed, weights, n_classes) for weights in self.weights]
        return np.array(sums, dtype=np.float64).T[:, :, np.newaxis]

    @cached_property
    def _hits_and_predicted(self) -> tuple[Floats, Floats]:
        """The weight rightly given, and given, to each class: (classes, weightings, candidates)."""
        values, n_classes = self.prediction.values, self.outcome.n_classes
        if len(self.weights) > 1:
            hits, predicted = np.empty((2, n_classes, len(self.weights), len(values)))
            for code in range(n_classes):
                given, actual = (values == code).astype(np.float64).T, self.observed == code
                hits[code] = self.weights[:, actual] @ given[actual]
                predicted[code] = self.weights @ given
            return hits, predicted
        cells = (values.astype(np.intp) + n_classes * self._correct) * len(values)
        cells += np.arange(len(values))[:, np.newaxis]
        weights = np.tile(self.weights[0], len(values))
        sums: Array = np.bincount(cells.ravel(), weights, 2 * n_classes * len(values))
        misses, hits = sums.reshape(2, n_classes, 1, len(values))
        return hits, hits + misses

    def _of_classes(self, by_class: Floats) -> Floats:
        """The positive class's score, or the mean over the classes that were observed."""
        seen = self._actual > 0
        if self.outcome.n_classes == 2:
            positive = self.outcome.positive
            return np.where(seen[positive], by_class[positive], np.nan)
        mean: Floats = np.where(seen, by_class, 0).sum(axis=0) / seen.sum(axis=0)
        return mean

    @property
    def _shares(self) -> Floats:
        assert self.prediction.probabilities is not None
        return self.prediction.probabilities

    @cached_property
    def _share_of_truth(self) -> Floats:
        rows = np.arange(len(self.observed))
        return self._shares[:, rows, self.observed].astype(np.float64, copy=False)

    def _ranked(self, area: Callable[[Ranking, Floats], Floats]) -> Floats:
        two = self.outcome.n_classes == 2
        codes = [self.outcome.positive] if two else np.unique(self.observed).tolist()
        areas = np.zeros((self.outcome.n_classes, len(self.weights), len(self._shares)))
        weights = np.ascontiguousarray(self.weights.T)
        for code in codes:
            events = self.observed == code
            for block in self.candidate_blocks(_RANKED_CELLS):
                areas[code, :, block] = area(Ranking(self._shares[block, :, code], events), weights)
        return areas[self.outcome.positive] if two else self._of_classes(areas)


def estimate_slope(predictions: PredictedRows) -> Estimate:
    """The calibration slope, of two classes or of a time to an event."""
    if not predictions.outcome.classes:
        return risk_calibration.overall_slope(predictions)
    rows = ScoredRows.from_predictions(predictions, predictions.outcome.positive)
    return calibration.calibration_line(rows)[1]


def _slopes_of_parts(predictions: PredictedRows, parts: Ints, shares: Floats) -> Floats:
    if not predictions.outcome.classes:
        return risk_calibration.slopes_of_parts(predictions, parts, shares)
    return calibration.slopes_of_parts(predictions, parts, shares)


@dataclass(frozen=True)
class BuiltIn:
    """A metric with a name. `companions` are reported beside it when it is named alone.

    `compute` is for a `task`, or for one kind of outcome. `for_kinds` gives the name's meaning
    for other kinds or tasks. With `needs_probabilities`, it reads more than the predicted values.

    A metric that `is_root` is the square root of a mean, so the mean of small resamples' scores
    runs low. One with `pooled` is too biased there to average at all: that gives each resample a
    score from the rows of them all, given each row's resample and each resample's share.
    """

    compute: Callable[[Tally], Floats]
    companions: str
    aliases: str = ""
    task: Task = "classification"
    maximize: bool = True
    needs_probabilities: bool = False
    ideal: float | None = None
    for_kinds: Mapping[OutcomeKind, Callable[[Tally], Floats]] = field(default_factory=dict)
    is_root: bool = False
    #: The kinds of outcome whose test scores leave it out, unless the model was chosen by it.
    unusual_for: tuple[OutcomeKind, ...] = ()
    pooled: Callable[[PredictedRows, Ints, Floats], Floats] | None = None

    def suits(self, outcome: Outcome) -> bool:
        return (
            self.task == outcome.task or outcome.is_among([self.task]) or self.has_own_for(outcome)
        )

    def score(self, tally: Tally) -> Floats:
        own = self.for_kinds.get(tally.outcome.kind) or self.for_kinds.get(tally.outcome.task)
        return (own or self.compute)(tally)

    def has_own_for(self, outcome: Outcome) -> bool:
        return outcome.task in self.for_kinds or outcome.is_among(self.for_kinds)


BUILT_IN = {
    "Accuracy": BuiltIn(Tally.accuracy, "Kappa"),
    "Kappa": BuiltIn(Tally.kappa, "Accuracy", "cohen_kappa"),
    "ROC": BuiltIn(
        Tally.roc_area,
        "Sens Spec",
        "AUC roc_auc auroc",
        needs_probabilities=True,
        for_kinds={"survival": censored.roc_area},
    ),
    "Sens": BuiltIn(Tally.sensitivity, "ROC Spec", "sensitivity"),
    "Spec": BuiltIn(Tally.specificity, "ROC Sens", "specificity"),
    "Precision": BuiltIn(Tally.precision, "Recall F1", "ppv pos_pred_value"),
    "Recall": BuiltIn(Tally.sensitivity, "Precision F1"),
    "F1": BuiltIn(Tally.f1, "Precision Recall", "F f1_score f_meas"),
    "BalancedAccuracy": BuiltIn(Tally.balanced_accuracy, "Sens Spec", "bal_accuracy"),
    "PRAUC": BuiltIn(
        Tally.pr_area, "Precision Recall F1", "average_precision auprc", needs_probabilities=True
    ),
    "logLoss": BuiltIn(
        Tally.log_loss,
        "Accuracy Kappa",
        "mn_log_loss cross_entropy",
        maximize=False,
        needs_probabilities=True,
    ),
    "Brier": BuiltIn(
        Tally.brier,
        "Accuracy Kappa",
        "brier_score",
        maximize=False,
        needs_probabilities=True,
        for_kinds={"survival": censored.brier},
    ),
    "Concordance": BuiltIn(censored.concordance, "IntegratedBrier", "c_index", "survival"),
    "IntegratedBrier": BuiltIn(
        censored.integrated_brier,
        "Concordance",
        "IBS",
        "survival",
        maximize=False,
        needs_probabilities=True,
    ),
    "WeightedKappa": BuiltIn(Tally.weighted_kappa, "Accuracy Kappa", "qwk", "ordered classes"),
    "RPS": BuiltIn(
        Tally.ranked_probability,
        "WeightedKappa Accuracy",
        "ranked_probability_score",
        "ordered classes",
        maximize=False,
        needs_probabilities=True,
    ),
    "CalibrationSlope": BuiltIn(
        Tally.calibration_slope,
        "ROC Brier",
        task="two classes",
        needs_probabilities=True,
        ideal=1.0,
        for_kinds={"survival": Tally.calibration_slope},
        pooled=_slopes_of_parts,
    ),
    "MASE": BuiltIn(Tally.mase, "WAPE RMSE", "mean_absolute_scaled_error", "forecast", False),
    "WAPE": BuiltIn(
        Tally.wape,
        "RMSE MAE",
        "wmape",
        "regression",
        maximize=False,
        for_kinds={"forecast": Tally.wape},
        unusual_for=("regression",),
    ),
    "RMSE": BuiltIn(
        Tally.rmse,
        "R2 MAE",
        "root_mean_squared_error",
        "regression",
        maximize=False,
        for_kinds={"forecast": Tally.rmse},
        is_root=True,
    ),
    "R2": BuiltIn(Tally.r2, "RMSE MAE", "r2_score R²", "regression"),
    "Rsquared": BuiltIn(Tally.squared_correlation, "RMSE R2 MAE", task="regression"),
    "MAE": BuiltIn(
        Tally.mae,
        "RMSE R2",
        "mean_absolute_error",
        "regression",
        maximize=False,
        for_kinds={"quantiles": Tally.mae, "forecast": Tally.mae},
    ),
    "Deviance": BuiltIn(Tally.deviance, "RMSE MAE", "", "regression", maximize=False),
    "Pinball": BuiltIn(
        Tally.pinball,
        "MAE",
        "pinball_loss quantile_loss",
        "quantiles",
        maximize=False,
        needs_probabilities=True,
    ),
    "MAPE": BuiltIn(
        Tally.mape,
        "RMSE MAE",
        "mean_absolute_percentage_error",
        "regression",
        maximize=False,
        for_kinds={"forecast": Tally.mape},
        unusual_for=("forecast",),
    ),
}


def fold_metric(name: str) -> str:
    """A metric's name without its case, spaces, hyphens and underscores."""
    return re.sub(r"[\s_-]", "", name).lower()


_SPELLINGS = {
    fold_metric(spelling): name
    for name, metric in BUILT_IN.items()
    for spelling in [name, *metric.aliases.split()]
}


def metric_title(name: str, positive: Any) -> str:
    """The name, with the positive class where the score depends on which that is."""
    depends = name in ("Sens", "Spec", "Precision", "Recall", "F1", "PRAUC")
    return f"{name} for '{positive}'" if depends and positive is not None else name


def built_in_name(spelling: str) -> str | None:
    """The name of the built-in metric that `spelling` means, if there is one."""
    return spelling if spelling in BUILT_IN else _SPELLINGS.get(fold_metric(spelling))

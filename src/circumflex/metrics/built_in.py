"""The metrics that have names."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from circumflex.core.arrays import Floats, Ints
from circumflex.core.outcome import Outcome, OutcomeKind, Task
from circumflex.metrics import censored
from circumflex.metrics.calibration import slopes_of_parts
from circumflex.metrics.scored import Scored
from circumflex.metrics.tally import Tally


@dataclass(frozen=True)
class BuiltIn:
    """A metric with a name. `companions` are reported beside it when it is named alone.

    `compute` is for a `task`, or for one kind of outcome. `for_kinds` gives the name's meaning
    for other kinds. With `needs_probabilities`, it reads more of a prediction than its values.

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
    pooled: Callable[[Scored, Ints, Floats], Floats] | None = None

    def suits(self, outcome: Outcome) -> bool:
        return self.task == outcome.task or outcome.is_among([self.task, *self.for_kinds])

    def score(self, tally: Tally) -> Floats:
        return self.for_kinds.get(tally.outcome.kind, self.compute)(tally)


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
        censored.integrated_brier, "Concordance", "IBS", "survival", False, True
    ),
    "WeightedKappa": BuiltIn(Tally.weighted_kappa, "Accuracy Kappa", "qwk", "ordered classes"),
    "RPS": BuiltIn(
        Tally.ranked_probability,
        "WeightedKappa Accuracy",
        "ranked_probability_score",
        "ordered classes",
        False,
        True,
    ),
    "CalibrationSlope": BuiltIn(
        Tally.calibration_slope,
        "ROC Brier",
        task="two classes",
        needs_probabilities=True,
        ideal=1.0,
        pooled=slopes_of_parts,
    ),
    "RMSE": BuiltIn(
        Tally.rmse, "R2 MAE", "root_mean_squared_error", "regression", False, is_root=True
    ),
    "R2": BuiltIn(Tally.r2, "RMSE MAE", "r2_score R²", "regression"),
    "Rsquared": BuiltIn(Tally.squared_correlation, "RMSE R2 MAE", task="regression"),
    "MAE": BuiltIn(
        Tally.mae,
        "RMSE R2",
        "mean_absolute_error",
        "regression",
        False,
        for_kinds={"quantiles": Tally.mae},
    ),
    "Deviance": BuiltIn(Tally.deviance, "RMSE MAE", "", "regression", False),
    "Pinball": BuiltIn(
        Tally.pinball, "MAE", "pinball_loss quantile_loss", "quantiles", False, True
    ),
    "MAPE": BuiltIn(Tally.mape, "RMSE MAE", "mean_absolute_percentage_error", "regression", False),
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

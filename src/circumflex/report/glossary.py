"""What each score means, for a reader who has never met it."""

from collections.abc import Iterable

_MEANINGS = {
    "Accuracy": "the share of rows whose class is predicted rightly",
    "Kappa": "accuracy beyond chance, where 0 is guessing and 1 is perfect",
    "WeightedKappa": "agreement beyond chance that forgives near misses, from 0 up to a perfect 1",
    "ROC": "how often a row of the class gets a higher probability than a row outside it (the "
    "area under the ROC curve), where 0.5 is a coin toss",
    "Sens": "the share of a class's rows that the model finds",
    "Recall": "the share of a class's rows that the model finds",
    "Spec": "the share of the other rows that it rightly passes over",
    "Precision": "the share of the rows that it flags that do belong to the class",
    "F1": "a balance of precision and sensitivity, from 0 up to a perfect 1",
    "BalancedAccuracy": "accuracy as if the classes were equally common",
    "PRAUC": "precision averaged over all cut-offs, from the class's share up to a perfect 1",
    "logLoss": "the error of the probabilities, which is hard on confident mistakes; 0 is perfect",
    "Brier": "the mean squared error of the probabilities; 0 is perfect",
    "IntegratedBrier": "the mean squared error of the probabilities, over time; 0 is perfect",
    "RPS": "the error of the probabilities, which forgives near misses; 0 is perfect",
    "CalibrationSlope": "ideally 1, and less where the probabilities are too extreme",
    "Concordance": "how often, of two rows, it tells which has the event first; 0.5 is a coin toss",
    "RMSE": "the usual size of an error, with large ones counting more; 0 is perfect",
    "MAE": "the mean size of an error; 0 is perfect",
    "MAPE": "the mean error as a share of the true value; 0 is perfect",
    "R2": "the share of the variation that the model accounts for; 1 is perfect",
    "Rsquared": "the squared correlation of predictions and true values; 1 is perfect",
    "Deviance": "the error in a form that suits counts and amounts; 0 is perfect",
    "Pinball": "the error of the predicted quantiles; 0 is perfect",
    "seconds": "the time that its fits took",
    "p": "how often chance alone would leave a model this far behind the best",
    "weight": "a model's share in the blend",
    "adds": "how much worse the blend would score without it",
}


def meaning(name: str) -> str:
    """Empty for a name that is not ours, such as that of a user's own metric."""
    if name.endswith("SD") and name[:-2] in _MEANINGS:
        return f"how much {name[:-2]} varies between the resamples"
    return _MEANINGS.get(name, "")


def terms(names: Iterable[str]) -> dict[str, str]:
    return {name: meaning(name) for name in names if meaning(name)}

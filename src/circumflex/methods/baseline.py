"""The method `null`."""

from __future__ import annotations

from circumflex.core.method import Method, Params
from circumflex.core.outcome import Task
from circumflex.learners.null import NullClassifier, NullModel, NullRegressor
from circumflex.outcomes.survival import SURVIVAL


class Null(Method):
    """A model with no predictors: the mean, the class shares, or the Kaplan-Meier curve.

    With an offset, it is the offset and one constant, on whichever of the plain and the log scale
    fits better. It is the score to beat. Every printout shows it beside the model's
    own.
    """

    name, label = "null", "Model with no predictors"
    weights = missing_values = categories = offset = needs_no_predictors = True
    uses_predictors = False
    tasks = (*Method.tasks, *SURVIVAL, "quantiles")

    def build(self, params: Params, task: Task) -> NullModel:
        return NullClassifier() if task == "classification" else NullRegressor()

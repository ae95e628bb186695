"""All that a model says of each row, as one table.

The command, the service, a shortlist and an export all take their columns' names from here.
"""

from __future__ import annotations

import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from circumflex import results
from circumflex.core.arguments import Values
from circumflex.core.errors import CircumflexWarning, worded
from circumflex.core.notes import Cause
from circumflex.core.outcome import Outcome
from circumflex.metrics.inference import read_level
from circumflex.outcomes.survival import Survival
from circumflex.pipeline.intervals import Interval, OriginalScale
from circumflex.pipeline.predictor import Predicted
from circumflex.preprocess.base import unused_names
from circumflex.results.predicting import Rescale, TablePredictor
from circumflex.results.trained import TrainedModel, record_of, shipped_part

if TYPE_CHECKING:
    from circumflex.results.uncertainty import Confidence


class Problem(NamedTuple):
    """What is the matter with the `row` at this position, and whether it was `predicted` anyway.

    The `message` quotes no cell. A remark that is about no row in particular has None for its row.
    """

    row: int | None
    message: str
    predicted: bool


@dataclass(frozen=True)
class PredictionTable:
    """The `columns` by name. A row that could not be predicted is missing in all of them."""

    columns: dict[str, Any]
    index: pd.Index
    predicted: Predicted

    def frame(self) -> pd.DataFrame:
        return pd.DataFrame(self.columns, self.index)

    def problems(self) -> list[Problem]:
        """In the order of the rows."""
        failed, found = self.predicted.failed, dict[Problem, None]()
        for cause in map(Cause.of, (*self.predicted.causes, *self.predicted.remarks)):
            message = worded(cause.text).rstrip(",")
            if cause.rows is None:
                found[Problem(None, message, True)] = None
                continue
            for row in np.flatnonzero(cause.rows).tolist():
                found[Problem(row, message, not failed[row])] = None
        return sorted(found, key=lambda problem: problem.row or 0)

    def warn(self, stacklevel: int = 2) -> None:
        """Give the one warning that `predict` gives, if there is cause."""
        if troubles := self.predicted.troubles():
            warnings.warn(CircumflexWarning(troubles), stacklevel=stacklevel + 1)


@dataclass(frozen=True)
class Outputs:
    """What is asked of a model for each row. `outcome` has the times at which to give survival."""

    shipped: TablePredictor
    outcome: Outcome
    rescale: Rescale | None
    level: float | None
    #: Whether survival is given as its complement. Under competing risks it always is.
    as_risk: bool = False
    #: What gives the bounds, where they are of a risk.
    confidence: Confidence | None = None

    @classmethod
    def of(
        cls,
        fit: TrainedModel,
        original_scale: OriginalScale = False,
        level: float | None = None,
        times: float | Values | None = None,
        as_risk: bool = False,
    ) -> Outputs:
        """With an interval if a `level` is given. What the model cannot give is refused here."""
        shipped = shipped_part(fit)
        outcome = shipped.schema.outcome
        if shipped.lacks_smearing(original_scale):
            record_of(fit).learn_smearing()
        if times is not None or as_risk or "survival" in outcome.outputs:
            outcome = outcome.asking("survival", times)
        confidence = None
        if level is not None and (outcome.n_classes == 2 or isinstance(outcome, Survival)):
            level, confidence = (
                None,
                results.uncertainty.Confidence.of(record_of(fit), read_level(level)),
            )
        if level is not None:
            Interval().check(outcome)
            level = read_level(level)
            if shipped.interval is None:
                record_of(fit).learn_interval()
        as_risk = as_risk or (isinstance(outcome, Survival) and outcome.has_competing)
        return cls(shipped, outcome, shipped.rescaling(original_scale), level, as_risk, confidence)

    @cached_property
    def names(self) -> dict[str, list[str]]:
        """The columns' names, in order, under the array of a `Prediction` that each comes from."""
        outcome, wanted = self.outcome, {"values": ["predicted"]}
        if self.shipped.on_other_scale and self.rescale is None:
            wanted["values"] = [f"predicted_{outcome.name}"]
        if outcome.classes and self.shipped.probabilities:
            wanted["probabilities"] = [f"probability_{label}" for label in outcome.classes]
        if "survival" in outcome.outputs:
            array = "risk" if self.as_risk else "survival"
            wanted[array] = [f"{array}_{time:.10g}" for time in outcome.places]
        if "quantiles" in outcome.outputs:
            wanted["quantiles"] = [f"quantile_{each}" for each in outcome.quantiles]
        if self.level is not None:
            wanted |= {"lower": ["lower"], "upper": ["upper"]}
        if self.confidence is not None:
            (risks,) = (
                wanted[key] for key in ("probabilities", "risk", "survival") if key in wanted
            )
            risks = [risks[outcome.positive]] if outcome.classes else risks
            wanted["bounds"] = [f"{end}_{name}" for name in risks for end in ("lower", "upper")]
        return {array: unused_names(names, ()) for array, names in wanted.items()}

    def predict(self, new: Any) -> PredictionTable:
        """Run the model once. It gives no warning, since the table has the rows' problems."""
        shipped = self.shipped
        rows, index = shipped.rows(new)
        predictor = shipped.predictor
        if self.level is not None:
            predictor = shipped.with_interval(self.level, rows, new)
        predicted = predictor.predict(replace(rows, outcome=self.outcome))
        columns = {self.names["values"][0]: shipped.values_of(predicted, self.rescale)}
        for array in ("probabilities", "survival"):
            if array in self.names:
                columns.update(zip(self.names[array], predicted.array(array).T, strict=True))
        if "risk" in self.names:
            columns.update(zip(self.names["risk"], 1 - predicted.array("survival").T, strict=True))
        if "quantiles" in self.names:
            quantiles = shipped.quantiles_of(predicted, self.rescale)
            columns.update(zip(self.names["quantiles"], quantiles.T, strict=True))
        if self.level is not None:
            columns["lower"], columns["upper"] = shipped.bounds_of(predicted, self.rescale).T
        if self.confidence is not None:
            bounds = self.confidence.risk_bounds(replace(rows, outcome=self.outcome))
            bounds = 1 - bounds[..., ::-1] if "survival" in self.names else bounds
            columns.update(
                zip(self.names["bounds"], np.hstack(list(bounds.swapaxes(0, 1))).T, strict=True)
            )
        return PredictionTable(columns, index, predicted)


def side_by_side(first: pd.DataFrame, second: pd.DataFrame) -> pd.DataFrame:
    """Rows pair up by position. A column of the `second` gets a name that the `first` lacks."""
    second = second.set_axis(unused_names(second.columns, first.columns), axis=1)
    return first.reset_index(drop=True).join(second.reset_index(drop=True))

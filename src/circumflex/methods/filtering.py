"""Selection by a univariate filter as a method, so that the one runner resamples it."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from circumflex.core.dataset import Dataset
from circumflex.core.method import Method, Parameter, Params
from circumflex.core.model import FitOptions, Model
from circumflex.core.prediction import Prediction
from circumflex.core.running import note, report
from circumflex.core.state import storable
from circumflex.methods.elimination import SelectedModel, Selecting
from circumflex.metrics.filters import marginal_evidence

P_VALUE = Parameter("p_value", 0.05, "Largest p-value that passes", float, above=0, high=1)
ADJUSTMENTS = ("none", "bonferroni", "fdr")


@storable("filter_method")
class Filtering(Selecting):
    """Keeps each predictor that is related to the outcome on its own, and fits `inner` to those."""

    def __init__(self, inner: Method, adjust: str) -> None:
        super().__init__(inner)
        self.adjust, self.name = adjust, f"sbf({inner.name})"
        self.label = f"Selection by filter: {inner.label or inner.name}"

    def own_parameters(self) -> tuple[Parameter, ...]:
        return (P_VALUE,)

    def kept_in(self, params: Params, report: Params) -> list[str]:
        return list(report["kept"])

    def fit(self, data: Dataset, params: Params, options: FitOptions) -> Model:
        kept = self._passing(data, params["p_value"])
        return self.fitted_to(data, kept, self.inner_params(params), options)

    def predict_group(
        self, train: Dataset, test: Dataset, candidates: Sequence[Params], options: FitOptions
    ) -> Prediction:
        report(kept=(kept := self._passing(train, candidates[0]["p_value"])))
        positions, own = SelectedModel.positions_of(train, kept), map(self.inner_params, candidates)
        narrow = train.select(positions), test.select(positions)
        return self.inner.predict_group(*narrow, list(own), options)

    def _passing(self, data: Dataset, largest: float) -> list[str]:
        """The strongest first."""
        evidence = marginal_evidence(data)
        ranked = sorted(evidence, key=lambda name: -evidence[name])
        p_values, places = np.exp([-evidence[name] for name in ranked]), np.arange(len(ranked)) + 1
        scale = {"none": 1, "bonferroni": len(ranked), "fdr": len(ranked) / places}[self.adjust]
        if not (n_kept := int(places[p_values * scale <= largest].max(initial=0))):
            note("No predictor passed the filter, so the one that came nearest was kept.")
        return ranked[: max(n_kept, 1)]

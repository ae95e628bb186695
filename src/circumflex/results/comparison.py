"""What `compare` returns."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from circumflex.analysis.correction import corrected_scores
from circumflex.core.arrays import Floats
from circumflex.core.display import plain, render
from circumflex.core.files import PathLike
from circumflex.core.notes import spell_params
from circumflex.metrics.inference import corrected_test, held_out_ratio, holm
from circumflex.results.resamples import Resampled, resamples
from circumflex.results.trained import TrainedModel

SIGNIFICANCE = 0.05
CHOICE = "the choice of method and its tuning"


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """Several methods on the same resamples.

    Attributes:
        fits: Each trained model by its label, the best first.
        failures: The cause for each method that could not be trained.
        untried: The methods that the time limit left without a complete candidate.
    """

    fits: dict[str, TrainedModel]
    failures: dict[str, str]
    untried: tuple[str, ...] = ()

    @property
    def best_label(self) -> str:
        return next(iter(self.fits))

    @property
    def leader(self) -> TrainedModel:
        """The best fit as `train` would have returned it."""
        return self.fits[self.best_label]

    @cached_property
    def best(self) -> TrainedModel:
        """The best fit. Its corrected score allows for the choice of method too."""
        if len(self.fits) == 1:
            return self.leader
        contests = [fit.contest for fit in self.fits.values()]
        corrected = corrected_scores(contests)
        return replace(
            self.leader,
            estimates=replace(self.leader.estimates, corrected=corrected, choice=CHOICE),
        )

    @cached_property
    def leaderboard(self) -> pd.DataFrame:
        """A row per method, the best first, with the `null` baseline and then any failures.

        `p_value` is of the corrected t-test against the best, after Holm's adjustment, and
        `near_best` marks the methods that it cannot tell from the best.
        """
        leader, metric = self.leader, self.leader.metric
        rows = {label: _row(fit) for label, fit in self.fits.items()}
        scores = {k: fit.board.by_resample[fit.board.chosen, :, 0] for k, fit in self.fits.items()}
        for name, each in leader.baselines_by_resample().items():
            if name not in {*rows, *self.failures, *self.untried}:
                scores[name], means = each[:, 0], leader.baselines.loc[name]
                rows[name] = {"method": name, **means, f"{metric}SD": pd.Series(each[:, 0]).std()}
        table = pd.DataFrame.from_dict(rows, orient="index").assign(p_value=self._p_values(scores))
        table["near_best"] = (table["p_value"] >= SIGNIFICANCE) | (table.index == self.best_label)
        table = table.sort_values(
            metric, key=lambda s: -leader.board.metrics[0].oriented(s), kind="stable"
        )
        table = table.reindex([*table.index, *self.untried, *self.failures]).assign(
            failure=pd.Series(self.failures, dtype=object)
        )
        table["near_best"] = table["near_best"].eq(True)
        table["method"] = table["method"].fillna(table.index.to_series())
        words = ["preprocess", "best_tune", "failure"]
        order = ["method", *leader.performance, f"{metric}SD", "p_value", "near_best", "seconds"]
        return table.fillna(dict.fromkeys(words, ""))[order + words].rename_axis("model")

    def with_best(self, best: TrainedModel) -> Comparison:
        """The same comparison, with a copy of `best` that is adjusted, as by a threshold."""
        changed = replace(self)
        vars(changed)["best"] = best
        return changed

    def corrected_performance(self) -> dict[str, float]:
        """The best score, without the optimism of choosing the method and tuning it."""
        return self.best.corrected_performance()

    def resamples(self) -> Resampled:
        """The methods' scores in each resample."""
        return resamples(self.fits)

    def plot(self, kind: str = "box", metric: str | None = None, *, ax: Any = None) -> Any:
        """As `resamples(...).plot()`."""
        return self.resamples().plot(kind, metric, ax=ax)

    def report(self, path: PathLike, *, show_rows: bool = False) -> None:
        """Write one HTML file, which works offline, with the leaderboard and the best model."""
        render("write_comparison_report", self, path, show_rows)

    def to_dict(self) -> dict[str, Any]:
        """The leaderboard, and the best model's members, as plain values for JSON."""
        board = plain(self.leaderboard.reset_index().to_dict("records"))
        return {"leaderboard": board, "best": self.best_label, **self.best.to_dict()}

    def _p_values(self, scores: dict[str, Floats]) -> Floats:
        best, *others = scores.values()
        if len(best) < 2:
            return np.full(len(scores), np.nan)
        ratio = held_out_ratio(self.leader.kept_history().experiment.resamples)
        tests = [corrected_test(best, other, ratio).p_value for other in others]
        return np.append(np.nan, holm(np.array(tests)))

    def __repr__(self) -> str:
        return str(render("comparison_text", self))

    def _repr_html_(self) -> str:
        return str(render("comparison_fragment", self))


def _row(fit: TrainedModel) -> dict[str, Any]:
    return {
        "method": fit.method,
        **fit.performance,
        f"{fit.metric}SD": fit.board.deviations[fit.board.chosen, 0],
        "seconds": fit.facts.seconds,
        "preprocess": ", ".join(fit.kept_history().pipeline.chain.names),
        "best_tune": spell_params(fit.best_tune),
    }

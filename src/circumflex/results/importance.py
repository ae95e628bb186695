"""Which predictors a model leans on."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from circumflex.core.running import collect_notes
from circumflex.core.seeds import derive_seed
from circumflex.metrics.permutation import own_importance, permutation_losses
from circumflex.results.run import with_own_folds
from circumflex.results.trained import TrainedModel, require_trained
from circumflex.tuning.isolation import isolated
from circumflex.tuning.workspace import Workspace

_MOST_RESAMPLES = 10
_MOST_ROWS = 1000


@dataclass(frozen=True, eq=False, repr=False)
class Importance:
    """`importance` has an entry per source column, largest first. `measure` says what it is."""

    importance: pd.Series
    measure: str
    method: str

    def plot(self, top: int = 20, *, ax: Any = None) -> Any:
        """A dot for each of the `top` predictors."""
        from circumflex.report.plots.rankings import importance_plot

        return importance_plot(self, top, ax)

    def __repr__(self) -> str:
        from circumflex.report.model_text import importance_text

        return importance_text(self)


def var_imp(fit: TrainedModel, *, scale: bool = True) -> Importance:
    """The importance of each of the user's columns, summed over its indicators and terms.

    It is the model's own measure where it has one. Otherwise, and after steps that mix columns,
    it is how much worse held-out rows are predicted when the column is shuffled. With `scale`,
    the least is 0 and the greatest 100.

    >>> import circumflex as cx
    >>> fit = cx.train("medv ~ .", cx.load_dataset("boston"), method="lm")
    >>> cx.var_imp(fit).importance.head(2).round().to_dict()
    {'lstat': 100.0, 'rm': 88.0}
    """
    values, measure = _measured(require_trained(fit, "var_imp"))
    names = list(dict.fromkeys(column.name for column in fit.schema.columns))
    sizes = pd.Series(values, dtype=float).reindex(names, fill_value=0.0).rename("importance")
    if scale and len(sizes):
        spread = sizes.max() - sizes.min()
        sizes = 100 * ((sizes - sizes.min()) / spread) if spread else 100.0 * (sizes > 0)
    return Importance(sizes.sort_values(ascending=False, kind="stable"), measure, fit.method)


def _measured(fit: TrainedModel) -> tuple[Any, str]:
    own = own_importance(fit.chain.model, fit.chain.design)
    if own is not None:
        return own, "the model's own measure"
    members = getattr(fit.kept_run("Permutation importance").experiment.method, "fits", None)
    if members is None:
        return _by_permutation(fit)
    each = {name: pd.Series(_measured(member)[0]).clip(lower=0) for name, member in members.items()}
    shares = pd.DataFrame(each).pipe(lambda table: table / table.sum()).fillna(0)
    return shares @ fit.final_model.weights, "the members' measures, under the blend's weights"


def _by_permutation(fit: TrainedModel) -> tuple[Any, str]:
    experiment = fit.kept_run().experiment
    if experiment.pooled or not len(experiment.resamples):
        experiment = with_own_folds(experiment)
    workspace, n_resamples = Workspace(experiment, kept=1), len(experiment.resamples)
    rng = np.random.default_rng(derive_seed(experiment.seed, "importance"))
    names, losses = experiment.data.names, []
    for resample in np.unique(
        np.linspace(0, n_resamples - 1, _MOST_RESAMPLES).astype(int)
    ).tolist():
        rows = rng.permutation(experiment.resamples[resample].test)[:_MOST_ROWS]
        with isolated(), collect_notes():
            chain = replace(workspace.fit(fit.best_tune, resample), shift=fit.chain.shift)
            loss, metric = permutation_losses(
                lambda data, chain=chain: chain.predict(data).prediction,  # type: ignore[misc]
                experiment.data.take(rows),
                names,
                rng,
            )
        losses.append(loss)
    return pd.DataFrame(losses, columns=names).mean(), f"held-out permutation ({metric})"

"""The learning curve."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from circumflex.analysis.learning import learning_table
from circumflex.metrics.built_in import metric_title
from circumflex.report.plots import style
from circumflex.results.trained import TrainedModel, require_trained


@style.styled
def learning_curve(
    fit: TrainedModel, shares: Sequence[float] = (0.1, 0.2, 0.4, 0.6, 0.8, 1.0), *, ax: Any = None
) -> Any:
    """Training and held-out scores against the number of rows. Would more data help?

    The chosen candidate is fitted to each of the `shares` of up to ten resamples' training rows.

    >>> import circumflex as cx
    >>> fit = cx.train("medv ~ .", cx.load_dataset("boston"), method="lm")
    >>> cx.learning_curve(fit).get_ylabel()
    'RMSE'
    """
    experiment = require_trained(fit, "learning_curve").chosen_experiment("A learning curve")
    table = learning_table(experiment, fit.board.metrics[0], shares, fit.facts.threads)
    by_share = table.groupby("share")
    means, errors = by_share.mean(), by_share.sem()
    ax = style.one_panel(ax)
    for number, name in enumerate(("held_out", "training")):
        hue, low, high = (
            style.colour(number),
            means[name] - errors[name],
            means[name] + errors[name],
        )
        ax.fill_between(means["rows"], low, high, color=hue, alpha=0.15, lw=0)
        ax.plot(means["rows"], means[name], color=hue, marker=style.marker(number))
    style.side_legend(ax, [style.key(0, "-"), style.key(1, "-")], ["held-out", "training"])
    failed = "some fits failed" * bool(
        by_share.size().nunique() > 1 or len(means) < len(set(shares))
    )
    heading = f"Learning curve of {style.short(fit.method)}"
    ax.set_title(style.titled(heading, "mean and standard error", failed))
    ax.set(
        xlabel="Distinct training rows", ylabel=metric_title(style.short(fit.metric), fit.positive)
    )
    return ax

"""Plots of resampled scores: by tuning parameter, by number of rows, and by model."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter

from circumflex.analysis.reruns import learning_table
from circumflex.core.errors import CircumflexError, control_of, match_name
from circumflex.core.layout import setting, short
from circumflex.core.method import sort_key
from circumflex.core.notes import spell_params
from circumflex.metrics.built_in import built_in_name, metric_title
from circumflex.metrics.inference import corrected_test
from circumflex.report.plots import style
from circumflex.report.plots.style import draw_boxes
from circumflex.report.summary import varying
from circumflex.results.comparison import Resampled
from circumflex.results.trained import TrainedModel, record_of

_MOST_LINES, _MOST_PANELS, _MOST_BARS = 8, 5, 25
_CHOICE: dict[str, Any] = {"marker": "o", "ms": 12, "mfc": "none", "mec": style.INK, "ls": ""}

_MOST_MODELS = 40


@style.styled
def profile_plot(fit: TrainedModel, metric: str | None, ax: Any) -> Any:
    if not fit.performance:
        raise CircumflexError(
            "This model was not resampled, so it has no scores to plot. Train it with a control "
            f"such as {control_of('cv')}."
        )
    names = list(fit.performance)
    metric = metric or fit.metric
    if metric not in names:
        metric = match_name("metric", built_in_name(metric) or metric, names)
    profile = _Profile(fit, names.index(metric))
    if not profile.tuned:
        return profile.by_resample(style.one_panel(ax))
    if profile.is_scattered or len(profile.tuned) > 2:
        if ax is not None:
            raise CircumflexError("This profile has several panels. Leave out ax=.")
        return profile.scattered() if profile.is_scattered else profile.crossed()
    ax = style.one_panel(ax)
    profile.panel(ax, {})
    ax.set(xlabel=short(profile.tuned[0]), ylabel=profile.metric, title=profile.title())
    profile.legend(ax)
    return ax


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
    record = record_of(fit, "learning_curve")
    record.shipped.refuse_forecast("A learning curve")
    experiment = record.chosen_experiment("A learning curve")
    table = learning_table(experiment, record.board.metrics[0], shares, record.facts.threads)
    by_share = table.groupby("share")
    means, errors = by_share.mean(), by_share.sem()
    ax = style.one_panel(ax)
    for number, name in enumerate(("held_out", "training")):
        hue = style.colour(number)
        _error_band(ax, means["rows"], means[name], errors[name], hue)
        ax.plot(means["rows"], means[name], color=hue, marker=style.marker(number))
    style.group_legend(ax, ["held-out", "training"], line="-")
    is_whole = by_share.size().nunique() == 1 and len(means) == len(set(shares))
    failed = "" if is_whole else "some fits failed"
    heading = f"Learning curve of {short(fit.method)}"
    ax.set_title(style.titled(heading, "mean and standard error", failed))
    ax.set(xlabel="Distinct training rows", ylabel=metric_title(short(fit.metric), fit.positive))
    return ax


@style.styled
def resamples_plot(result: Resampled, kind: str, metric: str | None, ax: Any) -> Any:
    name = result.metric_named(metric)
    table = result.scores[name]
    order = table.mean().sort_values(ascending=not result.maximize[name]).index[:_MOST_MODELS]
    ax, hue = style.named_rows(ax, list(order)), style.colour(0)
    scores = [table[model].dropna().to_numpy() for model in order]
    if kind == "box":
        draw_boxes(ax, scores, [hue] * len(scores), "horizontal")
        means = [each.mean() if len(each) else np.nan for each in scores]
        ax.plot(means, range(len(order)), "D", color=style.colour(1), ms=6, zorder=3)
        how = "diamonds are means, and bars medians"
    else:
        estimates = [corrected_test(each, np.zeros(len(each)), result.ratio) for each in scores]
        ax.hlines(
            range(len(order)), *np.transpose([e.interval(0.95) for e in estimates]), color=hue
        )
        ax.plot([each.value for each in estimates], range(len(order)), "o", color=hue, ms=6)
        how = "mean and corrected 95% interval"
    cut = style.top_of(len(order), table.shape[1], "models")
    ax.set_title(style.titled(f"Scores in {len(table):,} resamples", how, cut))
    ax.set(xlabel=metric_title(short(name), result.positive), ylabel="Model")
    return ax


class _Profile:
    """The first of `tuned` runs along the axis, the second has lines, and two more have panels."""

    def __init__(self, fit: TrainedModel, at: int) -> None:
        self.fit, self.board, self.at = fit, record_of(fit).board, at
        self.metric = metric_title(short(self.board.metrics[at].name), fit.positive)
        self.best = fit.best_tune
        candidates = self.board.candidates
        self.values = {
            name: sorted({repr(c[name]): c[name] for c in candidates}.values(), key=sort_key)
            for name in varying(candidates)
        }
        self.tuned = sorted(self.values, key=lambda n: (not self._numeric(n), -len(self.values[n])))
        # A random search has no two candidates that differ in one parameter alone.
        crossed = np.prod([float(len(values)) for values in self.values.values()])
        self.is_scattered = len(self.tuned) > 1 and crossed > 2.5 * len(candidates)
        n_scored = (~np.isnan(self.board.by_resample[:, :, at])).sum(axis=1)
        self.errors = self.board.deviations[:, at] / np.sqrt(n_scored.clip(1))

    def title(self, *remarks: str) -> str:
        spread = "mean and standard error" if np.isfinite(self.errors).any() else ""
        lines = [] if self.is_scattered else self.tuned[1:2]
        cut = self._left_out(lines, _MOST_LINES)
        heading = f"{short(self.fit.method)}: {short(record_of(self.fit).facts.resampling, 60)}"
        return style.titled(heading, spread, *cut, *remarks)

    def by_resample(self, ax: Any) -> Any:
        scores = self.board.by_resample[self.board.chosen, :, self.at]
        ax.plot(np.arange(len(scores)) + 1, scores, "o", color=style.colour(0))
        mean = ax.axhline(self.board.means[self.board.chosen, self.at], color=style.INK, lw=1)
        ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        title = style.titled(short(self.fit.method), "the score in each resample")
        ax.set(xlabel="Resample", ylabel=self.metric, title=title)
        style.side_legend(ax, [mean], ["mean"])
        return ax

    def crossed(self) -> Any:
        facets = [self._near(name, _MOST_PANELS) for name in self.tuned[2:4]]
        across, down = [*facets, [None]][:2]
        figure = style.new_figure((2.7 * len(across) + 1.9, 2.5 * len(down) + 1.2))
        grid = figure.subplots(len(down), len(across), sharex=True, sharey=True, squeeze=False)
        held = {name: self.best[name] for name in self.tuned[4:]}
        for row, second in zip(grid, down, strict=True):
            for ax, first in zip(row, across, strict=True):
                place = dict(zip(self.tuned[2:4], (first, second), strict=False))
                self.panel(ax, place | held)
                ax.set_title(
                    "\n".join(short(spell_params({k: v})) for k, v in place.items()), size=9
                )
        cut = self._left_out(self.tuned[2:4], _MOST_PANELS)
        figure.supxlabel(short(self.tuned[0]))
        figure.supylabel(self.metric)
        figure.suptitle(self.title(*cut, f"at {spell_params(held)}" if held else ""))
        self.legend(figure)
        return figure

    def scattered(self) -> Any:
        shown = self.tuned[:4]
        figure = style.new_figure((2.6 * len(shown) + 1.6, 3.6))
        for ax, name in zip(figure.subplots(1, len(shown), sharey=True), shown, strict=True):
            self._series(ax, name, list(range(len(self.board.candidates))), 0, "")
            self._scale(ax, name)
            ax.set_xlabel(short(name))
        figure.supylabel(self.metric)
        figure.suptitle(self.title(style.top_of(4, len(self.tuned), "parameters", "first")))
        style.side_legend(figure, [Line2D([], [], **_CHOICE)], ["chosen"])
        return figure

    def panel(self, ax: Any, held: dict[str, Any]) -> None:
        for number, line in enumerate(self._lines()):
            rows = [
                row
                for row, candidate in enumerate(self.board.candidates)
                if all(repr(candidate[name]) == repr(v) for name, v in (held | line).items())
            ]
            self._series(ax, self.tuned[0], rows, number, "-")
        self._scale(ax, self.tuned[0])

    def legend(self, owner: Any) -> None:
        lines = [line for line in self._lines() if line]
        handles = [*(style.key(at, "-") for at in range(len(lines))), Line2D([], [], **_CHOICE)]
        labels = [*(setting(*line.values()) for line in lines), "chosen"]
        style.side_legend(owner, handles, labels, self.tuned[1] if lines else "")

    def _lines(self) -> list[dict[str, Any]]:
        return [{n: v} for n in self.tuned[1:2] for v in self._near(n, _MOST_LINES)] or [{}]

    def _near(self, name: str, most: int) -> list[Any]:
        values = self.values[name]
        start = min(
            max(self._position(name, self.best[name]) - most // 2, 0), max(len(values) - most, 0)
        )
        return values[start : start + most]

    def _left_out(self, names: list[str], most: int) -> list[str]:
        return [style.top_of(most, len(self.values[n]), f"values of {n}", "nearest") for n in names]

    def _numeric(self, name: str) -> bool:
        return all(type(value) in (int, float) for value in self.values[name])

    def _position(self, name: str, value: Any) -> int:
        return [repr(each) for each in self.values[name]].index(repr(value))

    def _series(self, ax: Any, name: str, rows: list[int], number: int, line: str) -> None:
        rows = sorted(rows, key=lambda row: sort_key(self.board.candidates[row][name]))
        values = [self.board.candidates[row][name] for row in rows]
        x = values if self._numeric(name) else [self._position(name, value) for value in values]
        y, error, hue = self.board.means[rows, self.at], self.errors[rows], style.colour(number)
        if line and len(rows) > _MOST_BARS:
            _error_band(ax, x, y, error, hue)
            ax.plot(x, y, color=hue)
        else:
            ax.errorbar(x, y, error, color=hue, alpha=0.45, ls="", elinewidth=1, capsize=2)
            ax.plot(x, y, color=hue, marker=style.marker(number), ls=line)
        if self.board.chosen in rows:
            at = rows.index(self.board.chosen)
            ax.plot(x[at], y[at], zorder=5, **_CHOICE)

    def _scale(self, ax: Any, name: str) -> None:
        values = self.values[name]
        if not self._numeric(name):
            labels = [short(setting(value), 18) for value in values]
            ax.set_xticks(range(len(values)), labels, rotation=30 if len(values) > 4 else 0)
            ax.set_xlim(-0.4, len(values) - 0.6)
            return
        positive, middle = [v for v in values if v > 0], np.median(values) - values[0]
        if len(values) > 2 and values[0] >= 0 and middle < 0.22 * (values[-1] - values[0]):
            if values[0] > 0:
                ax.set_xscale("log")
            else:
                ax.set_xscale("symlog", linthresh=positive[0])
            ax.xaxis.set_minor_formatter(NullFormatter())
            ax.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:.3g}"))
            if (len(values) <= 6 and not self.is_scattered) or values[-1] < 100 * positive[0]:
                ax.set_xticks(values[:: len(values) // 6 + 1])
        elif all(isinstance(value, int) for value in values):
            ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True))


def _error_band(ax: Any, x: Any, y: Any, error: Any, hue: str) -> None:
    ax.fill_between(x, y - error, y + error, color=hue, alpha=0.15, lw=0)

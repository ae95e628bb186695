"""The tuning profile."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter

from circumflex.core.errors import CircumflexError, control_of, match_name
from circumflex.core.method import sort_key
from circumflex.core.notes import spell_params
from circumflex.metrics.built_in import built_in_name, metric_title
from circumflex.report.layout import setting
from circumflex.report.plots import style
from circumflex.report.summary import varying
from circumflex.results.trained import TrainedModel

_MOST_LINES, _MOST_PANELS, _MOST_BARS = 8, 5, 25
_CHOICE: dict[str, Any] = {"marker": "o", "ms": 12, "mfc": "none", "mec": style.INK, "ls": ""}


@style.styled
def profile_plot(fit: TrainedModel, metric: str | None, ax: Any) -> Any:
    if not fit.performance:
        raise CircumflexError(
            "This model was not resampled, so it has no scores to plot. Train it with a control "
            f"such as {control_of('cv')}."
        )
    names = list(fit.performance)
    spelled = fit.metric if metric is None else metric if metric in names else built_in_name(metric)
    profile = _Profile(fit, names.index(match_name("metric", spelled or metric, names)))
    if not profile.tuned:
        return profile.by_resample(style.one_panel(ax))
    if profile.is_scattered or len(profile.tuned) > 2:
        if ax is not None:
            raise CircumflexError("This profile has several panels. Leave out ax=.")
        return profile.scattered() if profile.is_scattered else profile.crossed()
    ax = style.one_panel(ax)
    profile.panel(ax, {})
    ax.set(xlabel=style.short(profile.tuned[0]), ylabel=profile.metric, title=profile.title())
    profile.legend(ax)
    return ax


class _Profile:
    """The first of `tuned` runs along the axis, the second has lines, and two more have panels."""

    def __init__(self, fit: TrainedModel, at: int) -> None:
        self.fit, self.board, self.at = fit, fit.board, at
        self.metric, self.best = (
            metric_title(style.short(self.board.metrics[at].name), fit.positive),
            fit.best_tune,
        )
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
        spread = "mean and standard error" * bool(np.isfinite(self.errors).any())
        lines = [] if self.is_scattered else self.tuned[1:2]
        cut = [
            style.top_of(_MOST_LINES, len(self.values[n]), f"values of {n}", "nearest")
            for n in lines
        ]
        heading = f"{style.short(self.fit.method)}: {style.short(self.fit.facts.resampling, 60)}"
        return style.titled(heading, spread, *cut, *remarks)

    def by_resample(self, ax: Any) -> Any:
        scores = self.board.by_resample[self.board.chosen, :, self.at]
        ax.plot(np.arange(len(scores)) + 1, scores, "o", color=style.colour(0))
        mean = ax.axhline(self.board.means[self.board.chosen, self.at], color=style.INK, lw=1)
        ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        title = style.titled(style.short(self.fit.method), "nothing was tuned")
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
                    "\n".join(style.short(spell_params({k: v})) for k, v in place.items()), size=9
                )
        cut = [
            style.top_of(_MOST_PANELS, len(self.values[n]), f"values of {n}", "nearest")
            for n in self.tuned[2:4]
        ]
        figure.supxlabel(style.short(self.tuned[0]))
        figure.supylabel(self.metric)
        figure.suptitle(self.title(*cut, (held and f"at {spell_params(held)}") or ""))
        self.legend(figure)
        return figure

    def scattered(self) -> Any:
        shown = self.tuned[:4]
        figure = style.new_figure((2.6 * len(shown) + 1.6, 3.6))
        for ax, name in zip(figure.subplots(1, len(shown), sharey=True), shown, strict=True):
            self._series(ax, name, list(range(len(self.board.candidates))), 0, "")
            self._scale(ax, name)
            ax.set_xlabel(style.short(name))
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
            ax.fill_between(x, y - error, y + error, color=hue, alpha=0.15, lw=0)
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
            labels = [style.short(setting(value), 18) for value in values]
            ax.set_xticks(range(len(values)), labels, rotation=30 * (len(values) > 4))
            ax.set_xlim(-0.4, len(values) - 0.6)
            return
        positive, middle = [v for v in values if v > 0], np.median(values) - values[0]
        if len(values) > 2 and values[0] >= 0 and middle < 0.22 * (values[-1] - values[0]):
            ax.set_xscale(
                **{"value": "log"} if values[0] else {"value": "symlog", "linthresh": positive[0]}
            )
            ax.xaxis.set_minor_formatter(NullFormatter())
            ax.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:.3g}"))
            if (len(values) <= 6 and not self.is_scattered) or values[-1] < 100 * positive[0]:
                ax.set_xticks(values[:: len(values) // 6 + 1])
        elif all(isinstance(value, int) for value in values):
            ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True))

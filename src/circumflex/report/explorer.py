"""The overfitting explorer: one page that works offline."""

from __future__ import annotations

from typing import Any

import numpy as np

from circumflex.core.display import plain
from circumflex.core.files import PathLike, check_output
from circumflex.core.notes import spell_params
from circumflex.report.html import write_page
from circumflex.report.layout import setting
from circumflex.report.plots import style
from circumflex.report.summary import summarise
from circumflex.results.exploration import Exploration, explore
from circumflex.results.trained import TrainedModel

_MOST_POINTS = 1500


def write_explorer(fit: TrainedModel, path: PathLike, parameter: str | None) -> None:
    check_output(path)
    found = explore(fit, parameter)
    others = {name: value for name, value in fit.best_tune.items() if name != found.parameter}
    facts = {
        "parameter": style.short(found.parameter),
        "values": [style.short(setting(value), 16) for value in found.values],
        "chosen": found.chosen,
        "error": style.short(found.error_name),
        "training": found.training.tolist(),
        "heldOut": found.held_out.tolist(),
        "colours": style.COLOURS,
        "picture": _picture(fit, found),
    }
    rows = style.sampled(fit.facts.n_rows, _MOST_POINTS)[1]
    context = {"summary": summarise(fit), "others": spell_params(others), "sample": rows}
    write_page(path, "explorer.html", facts=plain(facts), **context)


def _picture(fit: TrainedModel, found: Exploration) -> dict[str, Any] | None:
    if found.surface is None:
        return None
    data = fit.kept_history().data
    rows = style.sampled(len(data), _MOST_POINTS)[0]
    points, moved = style.unstacked(data.x[rows])
    return {
        "moved": moved,
        "names": [style.short(name) for name in (*data.names, data.outcome.name)],
        "classes": [style.short(label) for label in data.outcome.classes],
        "ranges": [ticks[[0, -1]].tolist() for ticks in found.surface.ticks],
        "size": len(found.surface.ticks[0]),
        "points": np.column_stack([points, data.y[rows]]).tolist(),
        "shapes": [[_brief(value) for value in shape] for shape in found.shapes.tolist()],
    }


def _brief(value: float) -> float:
    return int(value) if value.is_integer() else float(f"{value:.6g}")

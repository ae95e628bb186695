"""`drift`: which columns of new rows are no longer like the training rows."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import pandas as pd

from circumflex.analysis.drift import changes
from circumflex.core.errors import CircumflexError
from circumflex.results.trained import TrainedModel, require_trained


def drift(fit: TrainedModel, new: Any) -> pd.DataFrame:
    """The predictors whose distribution, gaps or levels have moved, the most changed first.

    `change` is the share of the rows that have moved, and `what` says how. A column has `drifted`
    where that is more than chance would give, and is over 10%, or 3% for what is new or has
    doubled. The `time` column is left out, since new rows are always later. A slim model can do
    this, since it keeps summaries of its columns.

    >>> import circumflex as cx
    >>> cars = cx.load_dataset("mtcars")
    >>> fit = cx.train("mpg ~ wt + hp", cars, method="lm")
    >>> cx.drift(fit, cars.assign(wt=cars["wt"] * 454))["drifted"].to_dict()
    {'wt': True, 'hp': False}
    """
    summaries = require_trained(fit, "drift").column_summaries()
    frame = fit.schema.frame(new)
    left_out = [name for name in fit.schema.unused if name not in frame]
    if fit.schema.time is not None:
        left_out.append(fit.schema.time)
    rows = replace(fit.schema, unused=tuple(left_out)).rows(frame)
    if not len(rows) or not all(name in summaries for name in rows.names):
        raise CircumflexError(
            "Drift needs some new rows, and summaries of the training columns. A slim file of "
            "format 1 and a model of a sparse matrix have none: train again on a table."
        )
    records = {}
    for at, column in enumerate(rows.columns):
        found = changes(summaries[column.name], rows.cells([at])[:, 0], column, rows.n_columns)
        found.sort(key=lambda change: -change.size)
        counted = [change for change in found if change.counts]
        size = (counted or found)[0].size
        records[column.name] = size, bool(counted), "; ".join(each.words for each in counted)
    table = pd.DataFrame.from_dict(records, "index", columns=["change", "drifted", "what"])
    table = table.astype({"change": float, "drifted": bool})
    return table.rename_axis("column").sort_values(
        ["drifted", "change"], ascending=False, kind="stable"
    )

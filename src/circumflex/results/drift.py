"""`drift`: which columns of new rows are no longer like the training rows."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import pandas as pd

from circumflex.core.errors import CircumflexError
from circumflex.results.trained import TrainedModel, require_trained


def drift(fit: TrainedModel, new: Any) -> pd.DataFrame:
    """The predictors whose distribution, gaps or levels have moved, the most changed first.

    `change` is the share of the rows that have moved, and `what` says how. A column has `drifted`
    where that is over 10%, or 3% for new gaps or levels, and is more than chance would give. A
    slim model can do this, since it keeps summaries of its columns.

    >>> import circumflex as cx
    >>> cars = cx.load_dataset("mtcars")
    >>> fit = cx.train("mpg ~ wt + hp", cars, method="lm")
    >>> cx.drift(fit, cars.assign(wt=cars["wt"] * 454))["drifted"].to_dict()
    {'wt': True, 'hp': False}
    """
    summaries = require_trained(fit, "drift").column_summaries()
    frame = fit.schema.frame(new)
    absent = tuple(name for name in fit.schema.unused if name not in frame)
    rows = replace(fit.schema, unused=absent).rows(frame)
    if not len(rows) or not all(name in summaries for name in rows.names):
        raise CircumflexError(
            "Drift needs some new rows, and summaries of the training columns. A slim file of "
            "format 1 and a model of a sparse matrix have none: train again on a table."
        )
    records = {}
    for at, column in enumerate(rows.columns):
        changes = summaries[column.name].changes(rows.cells([at])[:, 0], column, rows.n_columns)
        counted = [change for change in changes if change.counts]
        size = max(change.size for change in counted or changes)
        records[column.name] = size, bool(counted), "; ".join(each.words for each in counted)
    table = pd.DataFrame.from_dict(records, "index", columns=["change", "drifted", "what"])
    return table.rename_axis("column").sort_values(
        ["drifted", "change"], ascending=False, kind="stable"
    )

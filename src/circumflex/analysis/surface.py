"""An even grid over one or two predictors, with the others held at typical values."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from circumflex.core.arrays import Floats
from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError, unknown
from circumflex.preprocess.imputers import typical_values

_MARGIN = 0.03


@dataclass(frozen=True, eq=False)
class Surface:
    """`rows` run through the `ticks` of the columns at `positions`, the first changing fastest."""

    positions: list[int]
    ticks: list[Floats]
    rows: Dataset

    @classmethod
    def over(cls, data: Dataset, names: Sequence[str], n_ticks: int) -> Surface:
        for name in names:
            if name not in data.names:
                raise unknown("predictor", name, data.names)
            if name not in numeric_names(data):
                raise CircumflexError(f"'{name}' is not a number that varies. Choose another.")
        positions = [data.names.index(name) for name in names]
        ticks = [_ticks(data.x[:, at], n_ticks, len(names) > 1) for at in positions]
        labelled = np.array([column.kind in ("category", "boolean") for column in data.columns])
        x = np.tile(typical_values(data.x, labelled), (n_ticks ** len(names), 1))
        x[:, positions] = np.column_stack([each.ravel() for each in np.meshgrid(*ticks)])
        return cls(positions, ticks, Dataset(x, data.columns, outcome=data.outcome))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(ticks) for ticks in reversed(self.ticks))


def numeric_names(data: Dataset) -> list[str]:
    varies = np.fmax.reduce(data.x, axis=0) > np.fmin.reduce(data.x, axis=0)
    return [c.name for c, v in zip(data.columns, varies, strict=True) if v and c.kind == "number"]


def _ticks(values: Floats, n_ticks: int, padded: bool) -> Floats:
    low, high = np.nanmin(values), np.nanmax(values)
    margin = _MARGIN * (high - low) * padded
    return np.linspace(low - margin, high + margin, n_ticks)

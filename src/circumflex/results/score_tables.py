"""A run's scores and held-out predictions as tables."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from circumflex.engine.history import History
from circumflex.engine.scoring import Scoreboard


def results_table(board: Scoreboard) -> pd.DataFrame:
    """One row per candidate: its parameters, each metric, and each metric's spread."""
    names = [metric.name for metric in board.metrics]
    columns: dict[str, Any] = {
        name: _column([candidate.get(name) for candidate in board.candidates])
        for name in board.candidates[0]
    }
    columns |= dict(zip(names, board.means.T, strict=True))
    columns |= {f"{name}SD": sd for name, sd in zip(names, board.deviations.T, strict=True)}
    return pd.DataFrame(columns | board.extras)


def resample_table(board: Scoreboard) -> pd.DataFrame:
    names = [metric.name for metric in board.metrics]
    table = pd.DataFrame(board.by_resample[board.chosen], columns=names)
    return table.assign(Resample=board.resample_names)


def predictions_table(history: History, candidate: int, index: Any) -> pd.DataFrame:
    """`row` is the label of the training row. Probabilities go under their class's name."""
    predictions, experiment = history.predictions(candidate), history.experiment
    outcome = predictions.outcome
    names = np.array([experiment.resample_name(each) for each in range(history.n_resamples)])
    columns = {"predicted": outcome.column(predictions.prediction.values)}
    columns |= outcome.observed_columns(predictions.observed)
    last = {
        "row": index.to_flat_index()[predictions.rows],
        "Resample": names[history.held_out.resample_of_each_entry()],
    }
    for label, values in outcome.output_columns(predictions.prediction).items():
        columns[f"{label}_" if label in {*columns, *last} else label] = values
    return pd.DataFrame(columns | last)


def _column(values: list[Any]) -> pd.Series:
    """None stays None, so that whole numbers beside it stay whole."""
    return pd.Series(values, dtype=object if any(value is None for value in values) else None)

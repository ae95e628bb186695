"""What `explain` returns, and how it is made."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from circumflex.analysis.effects import Response, one_after_another, sampled
from circumflex.analysis.shapley import shapley_values, tree_values
from circumflex.core.dataset import Dataset
from circumflex.core.display import render
from circumflex.core.errors import CircumflexError, keyword
from circumflex.outcomes.positive import find_class
from circumflex.pipeline.intervals import OriginalScale
from circumflex.results.predicting import CLASS_CHANCES
from circumflex.results.record import Record
from circumflex.tables.encoding import decode

_MOST_BACKGROUND, _LEAST_BACKGROUND = 100, 10
#: Wide tables get a smaller background, so that a row's probes hold about this many cells.
_CELLS_PER_ROW = 1_000_000
_ROUNDING = 1e-9


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """Each row's prediction, shared out among the columns by their Shapley values.

    Attributes:
        contributions: A row for each row explained, and a column for each predictor.
        base: The mean prediction of the background. With it, a row's contributions add up to its
            `prediction`. With three or more classes, it has a value for each row.
        errors: The contributions' standard errors from sampling. They are 0 where it is exact.
        classes: With three or more, the class whose probability each row explains.
        values: The predictors' own values.
        measure: What the prediction is of.
    """

    contributions: pd.DataFrame
    base: Any
    prediction: pd.Series
    errors: pd.DataFrame
    classes: pd.Series | None
    values: pd.DataFrame
    measure: str

    @property
    def exact(self) -> bool:
        return not (self.errors > _ROUNDING * self.contributions.abs().max().max()).any().any()

    def measure_of(self, rows: Any) -> str:
        """What the prediction is of, in the rows at these positions."""
        if self.classes is None or self.measure != CLASS_CHANCES:
            return self.measure
        first, *others = self.classes.iloc[rows].unique()
        return "the likeliest class's probability" if others else f"the probability of '{first}'"

    def with_zeros(self, names: tuple[str, ...]) -> Explanation:
        """With a column for each of these predictors, which the model does not use."""
        columns = [*self.contributions.columns, *names]
        return replace(
            self,
            values=self.values.reindex(columns=columns),
            contributions=self.contributions.reindex(columns=columns, fill_value=0.0),
            errors=self.errors.reindex(columns=columns, fill_value=0.0),
        )

    def plot(self, row: Any = None, *, top: int = 12, ax: Any = None) -> Any:
        """The `top` contributions to the row with the label `row`, or to all of the rows."""
        return render("explanation_plot", self, row, top, ax)

    def __repr__(self) -> str:
        return str(render("explanation_text", self))


def explain(
    record: Record,
    new: Any,
    background: Any,
    label: Any,
    original_scale: OriginalScale,
    time: Any,
    seed: int,
) -> Explanation:
    schema, rows = record.schema, record.rows_or_training(new, "An explanation")
    response = record.response(rows, original_scale, time)
    measure = record.shipped.measure(response.labels, original_scale)
    others = background_rows(record, background, seed)
    explanation = explain_rows(response, schema.frame(new).index, others, label, measure, seed)
    return explanation.with_zeros(schema.unused)


def background_rows(record: Record, given: Any = None, seed: int = 0) -> Dataset:
    """The rows that were `given`, or else made-up ones, or else the training rows."""
    needed, others = record.schema.needed, None
    if given is None:
        # Made-up rows are the same in memory and from a file.
        others = record.made_up_rows(_background_size(len(needed)), seed)
    if others is None:
        others = record.rows_or_training(given, "An explanation", "background")
    if record.schema.unused:
        others = others.select([others.names.index(column.name) for column in needed])
    return others


def _background_size(n_columns: int) -> int:
    affordable = _CELLS_PER_ROW // max(n_columns, 1) ** 2
    return int(np.clip(affordable, _LEAST_BACKGROUND, _MOST_BACKGROUND))


def explain_rows(
    response: Response, index: Any, background: Dataset, label: Any, measure: str, seed: int
) -> Explanation:
    """`response.rows` are the rows to explain."""
    rows, labels = response.rows.dense(), response.labels
    background = sampled(background, _background_size(len(background.columns)), seed)
    both = one_after_another(rows, background)
    response = replace(response, rows=both)
    answers, typical = np.split(response(both.x), [len(rows)])
    usable = np.isfinite(typical).all(axis=1) & (background.weights_or_ones > 0)
    if not usable.any():
        raise CircumflexError(
            f"No row of the background can be predicted. Give others in {keyword('background')}."
        )
    weights = background.weights_or_ones[usable] / background.weights_or_ones[usable].sum()
    chosen = np.nan_to_num(answers).argmax(axis=1)
    if label is not None:
        if len(labels) == 1:
            raise CircumflexError(
                f"{keyword('label')} picks one of three or more classes. Leave it out."
            )
        chosen[:] = find_class(labels, label)
    shares, errors = np.full((2, len(rows), rows.n_columns), np.nan)
    others = both.x[len(rows) :][usable]
    answered = np.flatnonzero(np.isfinite(answers).all(axis=1))
    x = both.x[answered]
    if len(x) and (exact := tree_values(response, x, others, weights, seed)) is not None:
        shares[answered], errors[answered] = exact, 0.0
    elif len(x):
        found = shapley_values(response, x, chosen[answered], others, weights, seed)
        shares[answered], errors[answered] = found
    bases = weights @ typical[usable]
    return Explanation(
        pd.DataFrame(shares, index, rows.names),
        float(bases[0]) if len(labels) == 1 else pd.Series(bases[chosen], index, name="base"),
        pd.Series(answers[np.arange(len(rows)), chosen], index, name="prediction"),
        pd.DataFrame(errors, index, rows.names),
        None if len(labels) == 1 else pd.Series([labels[at] for at in chosen], index, name="class"),
        decode(rows, index),
        measure,
    )

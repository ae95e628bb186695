"""Rows in falling order of risk, with the reasons for each in words."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from circumflex.analysis.effects import Response
from circumflex.core.arrays import Floats, Ints, blocks
from circumflex.core.dataset import Column, Dataset
from circumflex.core.errors import (
    CircumflexError,
    CircumflexWarning,
    count,
    either,
    keyword,
    listing,
)
from circumflex.core.layout import cell, short
from circumflex.core.method import Parameter
from circumflex.core.model import Prediction
from circumflex.outcomes.positive import find_class
from circumflex.preprocess.base import unused_names
from circumflex.results.explanation import background_rows, explain_rows
from circumflex.results.prediction_table import Outputs
from circumflex.results.record import Record
from circumflex.tables.frames import SparseTable, column_or_values

REASONS, _MOST_REASONS = 3, 100
#: A reason adds at least this many of its standard errors, and this share of what the row's
#: strongest column adds or takes away.
_LEAST_ERRORS, _LEAST_SHARE = 2, 0.05
#: A value is typical if about as many rows lie below it as above, to within this share of them.
_TYPICAL = 0.2
_USUAL_ROWS = 200
_CELLS_AT_ONCE = 200_000
_LONGEST_LABEL = 60


@dataclass(frozen=True)
class Ranking:
    """Some `rows`, the table of what is `said` of them, and the two `keys` of their order."""

    rows: Any
    said: pd.DataFrame
    keys: Floats
    #: Among all the rows that were ranked, kept or not.
    n_without_value: int

    @classmethod
    def joined(cls, parts: list[Ranking]) -> Ranking:
        return cls(
            pd.concat([part.rows for part in parts]),
            pd.concat([part.said for part in parts]),
            np.vstack([part.keys for part in parts]),
            sum(part.n_without_value for part in parts),
        )

    def best(self, top: int | None) -> Ranking:
        """What is missing comes last, and tied rows keep their order."""
        order = np.lexsort(-self.keys.T[::-1])[:top]
        rows, said = _take(self.rows, order), self.said.iloc[order]
        return replace(self, rows=rows, said=said, keys=self.keys[order])


@dataclass(frozen=True)
class Shortlist:
    """What is asked of a shortlist. `event` is the position of the class that ranks, if any."""

    record: Record
    outputs: Outputs
    top: int | None
    value: Any
    n_reasons: int
    event: int | None

    @classmethod
    def of(
        cls, record: Record, outputs: Outputs, top: Any, value: Any, reasons: Any, label: Any
    ) -> Shortlist:
        """What cannot work is refused here, before any row is read."""
        record.shipped.refuse_forecast("A shortlist")
        top = Parameter(either("top", "--top"), kind=int, low=1).check(top)
        name = either("reasons", "--reasons")
        reasons = Parameter(name, REASONS, kind=int, low=0, high=_MOST_REASONS).check(reasons)
        if value is not None and record.shipped.on_other_scale and outputs.rescale is None:
            raise CircumflexError(
                f"The model predicts {record.schema.term.label}, which is no amount to multiply by "
                f"{keyword('value')}. Add {keyword('original_scale', 'mean')}."
            )
        if reasons and record.history is None and record.made_up_rows(1) is None:
            raise CircumflexError(
                "Reasons need summaries of the training columns, which a slim file of format 1 or "
                f"of a sparse matrix lacks. Give {keyword('reasons', 0)}, or train again and save "
                f"with {keyword('slim', False)}."
            )
        return cls(record, outputs, top, value, reasons, _event(record, label))

    def rank(self, new: Any) -> Ranking:
        """The best of the `new` rows. It warns of those that cannot be predicted."""
        frame, table = self.record.schema.frame(new), self.outputs.predict(new)
        table.warn(stacklevel=3)
        said, names = table.frame(), self.outputs.names
        if self.event is not None:
            risks = said[names["probabilities"][self.event]].to_numpy()
        elif "risk" in names:
            risks = said[names["risk"][self._last_time]].to_numpy()
        elif "survival" in names:
            risks = 1 - said[names["survival"][self._last_time]].to_numpy()
            said[f"risk_{max(self.outputs.outcome.places):.10g}"] = risks
        else:
            risks = said[names["values"][0]].to_numpy(np.float64)
        scores, n_without = risks, 0
        if self.value is not None:
            given = column_or_values(self.value, "value", frame, isinstance(new, pd.DataFrame))
            amounts = _amounts(given)
            said["value_at_risk"] = scores = risks * amounts
            n_without = int(np.isnan(amounts).sum())
        return Ranking(frame, said, np.column_stack([scores, risks]), n_without).best(self.top)

    def table(self, ranking: Ranking, shown: list[str] | None = None) -> pd.DataFrame:
        """Who each row is, what the model says of it and why, and then its predictors.

        Of the rows' own columns, it has those that are `shown`, or else all.
        """
        if ranking.n_without_value:
            message = (
                f"{keyword('value')} is missing in {count(ranking.n_without_value, 'row')}. Such "
                "rows rank after all that have an amount, so fill it in to give them their places."
            )
            warnings.warn(CircumflexWarning(message), stacklevel=3)
        rows, index = ranking.rows, ranking.said.index
        reasons = np.full((len(rows), self.n_reasons), None, object)
        predicted = np.flatnonzero(~np.isnan(ranking.keys[:, 1]))
        if self.n_reasons and self.record.schema.needed:
            for some in blocks(len(predicted), len(self.record.schema.needed), _CELLS_AT_ONCE):
                reasons[predicted[some]] = self._reasons(_take(rows, predicted[some]))
        columns = {
            f"reason_{at + 1}": pd.array(each, "string") for at, each in enumerate(reasons.T)
        }
        said = ranking.said.reset_index(drop=True).assign(**columns)
        if not isinstance(rows, SparseTable):
            own = (rows if shown is None else rows[shown]).reset_index(drop=True)
            said.columns = unused_names(said.columns, own.columns)
            is_predictor = own.columns.isin([column.name for column in self.record.schema.needed])
            last = is_predictor & (shown is None)
            said = pd.concat([own.loc[:, ~last], said, own.loc[:, last]], axis=1)
        # A range would pass for no labels at all, and be left out of a file.
        is_range = isinstance(index, pd.RangeIndex)
        return said.set_axis(pd.Index(index.to_numpy(), name=index.name) if is_range else index)

    @property
    def _last_time(self) -> int:
        return int(np.argmax(self.outputs.outcome.places))

    def _risk(self, prediction: Prediction) -> dict[Any, Floats]:
        if self.event is not None:
            return {"risk": prediction.arrays["probabilities"][:, self.event]}
        if "survival" in self.outputs.outcome.outputs:
            return {"risk": 1 - prediction.arrays["survival"][:, self._last_time]}
        return {"risk": prediction.values}

    def _reasons(self, frame: Any) -> Any:
        """(rows, reasons): the strongest first, and None where there are no more."""
        record = self.record
        rows = replace(record.schema.rows(frame), outcome=self.outputs.outcome).dense()
        background = background_rows(record)
        response = Response(record.predictor, rows, self.outputs.rescale, self._risk)
        found = explain_rows(response, frame.index, background, None, "risk", 0)
        added, errors = found.contributions.to_numpy(), found.errors.to_numpy()
        least = _LEAST_SHARE * np.abs(added).max(axis=1, keepdims=True)
        rounding = 1e-9 * np.abs(found.prediction.to_numpy())[:, None]
        raises = added > np.maximum(_LEAST_ERRORS * errors, np.maximum(least, rounding))
        order = np.argsort(np.where(raises, -added, 0), kind="stable")[:, : self.n_reasons]
        places = np.where(np.take_along_axis(raises, order, 1), order, -1)
        usual = record.made_up_rows(_USUAL_ROWS) or background
        reasons = np.full((len(rows), self.n_reasons), None, object)
        for at in np.unique(places[places >= 0]).tolist():
            column, (own, ranks) = rows.columns[at], np.nonzero(places == at)
            given = frame[column.name].iloc[own].tolist()
            reasons[own, ranks] = _in_words(column, given, rows.x[own, at], usual)
        return reasons


def _event(record: Record, label: Any) -> int | None:
    outcome = record.schema.outcome
    if not outcome.classes:
        if label is not None:
            raise CircumflexError(
                f"{keyword('label')} picks a class, and '{outcome.name}' is {outcome.noun}. Leave "
                "it out."
            )
        return None
    record.shipped.require_probabilities("A shortlist")
    if label is not None:
        return find_class(list(outcome.classes), label)
    if outcome.n_classes == 2:
        return outcome.positive
    if outcome.is_among(("ordered classes",)):
        return outcome.n_classes - 1
    raise CircumflexError(
        f"A shortlist ranks by the probability of one class, and '{outcome.name}' has "
        f"{listing(outcome.classes)}. Name one, as in {keyword('label', outcome.classes[0])}."
    )


def _amounts(values: pd.Series) -> Floats:
    cells = values if values.dtype.kind in "biuf" else values.astype(object)
    amounts = pd.to_numeric(cells, errors="coerce").to_numpy(np.float64, na_value=np.nan)
    strays = values[~np.isfinite(amounts) & values.notna().to_numpy()]
    if len(strays):
        raise CircumflexError(
            f"{keyword('value')} takes amounts, and these hold {listing(strays.unique(), 3)}. "
            "Correct those cells, or leave them empty."
        )
    return np.asarray(amounts)


def _take(rows: Any, positions: Ints) -> Any:
    return rows[positions] if isinstance(rows, SparseTable) else rows.iloc[positions]


def _in_words(column: Column, given: list[Any], codes: Floats, usual: Dataset) -> list[str]:
    """A reason for each of a column's values, which the user has as `given`."""
    others = np.sort(usual.cells([usual.names.index(column.name)])[:, 0])
    others = others[~np.isnan(others)]
    n_below, n_above = others.searchsorted(codes), len(others) - others.searchsorted(codes, "right")
    low, high = ("early", "late") if column.kind == "date" else ("low", "high")
    reasons = []
    for value, code, lead in zip(given, codes, n_below - n_above, strict=True):
        if np.isnan(code) or pd.isna(value) or not str(value).strip():
            words = "is missing"
        elif column.kind == "text":
            words = f'says "{short(value, _LONGEST_LABEL)}"'
        elif column.kind in ("category", "boolean") or not len(others):
            words = f"is {_spelled(value)}"
        elif abs(lead) <= _TYPICAL * len(others):
            words = f"is {_spelled(value)} (typical)"
        else:
            words = f"is {_spelled(value)} ({high if lead > 0 else low})"
        reasons.append(f"{column.name} {words}")
    return reasons


def _spelled(value: Any) -> str:
    """An amount keeps its cents, and a year has no comma."""
    if isinstance(value, int | float) and 100 <= abs(value) < 1e15:
        return f"{round(value, 2):{',' if abs(value) >= 10_000 else ''}.15g}"
    return short(cell(value), _LONGEST_LABEL)

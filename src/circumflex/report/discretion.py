"""What keeps single rows' values off a page, which is made to be passed on."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass, field, fields, is_dataclass, replace
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from circumflex.core.arrays import Floats
from circumflex.core.dataset import Dataset
from circumflex.core.layout import cell, rounded
from circumflex.core.privacy import LEAST_ROWS, pooled_values
from circumflex.outcomes.kaplan_meier import follow_up
from circumflex.outcomes.survival import Survival, spell_time
from circumflex.results.effects import Effect
from circumflex.results.record import Record

Content = TypeVar("Content")

_RARE = "(a rare label)"
_QUOTED = re.compile(r"'([^' ]+)'")


@dataclass(frozen=True)
class Discretion:
    """A page hides what fewer than five rows have, unless it was asked to `show_rows`.

    `labels` are each column's rare ones, `terms` the columns of the design that single out a few
    rows, and `last_times` the ends of follow-up.
    """

    show_rows: bool = True
    labels: dict[str, set[str]] = field(default_factory=dict)
    terms: frozenset[str] = frozenset()
    text_columns: tuple[str, ...] = ()
    last_times: tuple[float, ...] = ()

    @classmethod
    def of(cls, record: Record, new: Dataset | None, show_rows: bool) -> Discretion:
        if show_rows:
            return cls()
        labels, last_times = _rare_labels(record, new), []
        texts = tuple(column.name for column in record.schema.columns if column.kind == "text")
        if isinstance(outcome := record.schema.outcome, Survival):
            last_times.append(outcome.last_time)
            if new is not None:
                last_times.append(follow_up(new.y).time.max())
        return cls(False, labels, _rare_terms(record, labels), texts, tuple(last_times))

    def mentions(self, text: str) -> bool:
        """Whether a model's own printout or rule may name something rare."""
        text = " ".join(text.split())
        return any(term in text for term in self.terms) or any(
            re.search(rf"(?:(?<!\w)|{re.escape(column)}){re.escape(label)}(?!\w)", text)
            for column, labels in self.labels.items()
            if column in text
            for label in labels
            if label in text
        )

    def applied(self, content: Content) -> Content:
        """Text, or any structure of it, without the rare labels that its sentences quote."""
        part: Any = content
        if self.show_rows:
            return content
        if isinstance(part, str):
            part = self._sentence(part)
        elif isinstance(part, list | tuple):
            part = type(part)(map(self.applied, part))
        elif isinstance(part, dict):
            part = {key: self.applied(value) for key, value in part.items()}
        elif is_dataclass(part) and not isinstance(part, type):
            part = replace(
                part, **{f.name: self.applied(getattr(part, f.name)) for f in fields(part)}
            )
        return part  # type: ignore[no-any-return]

    def effect(self, effect: Effect | None) -> Effect | None:
        """The part of a curve that enough rows lie on, or None if that is a single point."""
        if self.show_rows or effect is None:
            return effect
        curve, seen = effect.curve, effect.observed.iloc[:, 0].dropna()
        if curve["value"].dtype.kind not in "iufM":
            sizes, rare = seen.value_counts(), self.labels.get(effect.columns[0], set())
            common = [k for k, n in sizes.items() if n >= LEAST_ROWS and str(k) not in rare]
            curve = curve[curve["value"].isin(common)]
        elif seen.isin(curve["value"]).all():
            curve = _pooled(curve, seen)
        else:
            ordered = seen.sort_values()
            ends = ordered.iloc[min(LEAST_ROWS, len(seen)) - 1], ordered.iloc[-LEAST_ROWS:].iloc[0]
            curve = curve[curve["value"].between(*ends)]
        return replace(effect, curve=curve) if curve["value"].nunique() > 1 else None

    def ends(self, values: Floats) -> Floats | None:
        """A column's range; or else, rounded, that which leaves out the few rows at each end."""
        if self.show_rows:
            return np.array([values.min(), values.max()])
        if len(values) < 2 * LEAST_ROWS:
            return None
        ends = np.sort(values)[[LEAST_ROWS - 1, -LEAST_ROWS]]
        unit = 10 ** np.floor(np.log10(np.ptp(ends) / 10)) if np.ptp(ends) else 1.0
        is_common = (values[:, None] == ends).sum(axis=0) >= LEAST_ROWS
        return np.asarray(np.where(is_common, ends, (ends / unit).round() * unit))

    def bands(self, labels: list[Any], values: pd.Series) -> list[Any]:
        """Other names for the quartiles of `values`, which are called by their extremes."""
        named = [label for label in labels if label != "missing"]
        if self.show_rows or values.dtype.kind not in "iufM" or not isinstance(named[0], str):
            return labels
        cuts = values.quantile([0.25, 0.5, 0.75, 1]).drop_duplicates()
        cuts = cuts[cuts > values.min()].iloc[:-1].tolist()
        words = [
            rounded(cut) if isinstance(cut, int | float) else cell(cut.floor("D")) for cut in cuts
        ]
        if len(words) != len(named) - 1 or not words:
            return [f"band {at + 1}" for at in range(len(named))] + labels[len(named) :]
        middle = [f"{low} to {high}" for low, high in pairwise(words)]
        return [f"up to {words[0]}", *middle, f"over {words[-1]}", *labels[len(named) :]]

    def _sentence(self, text: str) -> str:
        for time in self.last_times:
            about = spell_time(float(f"{time:.2g}"))
            if about != (exact := spell_time(time)):
                text = re.sub(rf"(?<=\bat ){re.escape(exact)}(?!\.?\d)", f"about {about}", text)
        if "'" not in text:
            return text
        for column, labels in self.labels.items():
            for label in (label for label in labels if label in text):
                for prefix in ("", column, f"{column}: "):
                    text = text.replace(f"'{prefix}{label}'", _RARE)
        for term in (term for term in self.terms if term in text):
            text = text.replace(f"'{term}'", _RARE)
        # A word that a later step dropped is in no design, so its rows cannot be counted.
        words = tuple(f"{name}_" for name in self.text_columns)
        return _QUOTED.sub(
            lambda found: "(a word)" if found[1].startswith(words) else found[0], text
        )


def _rare_labels(record: Record, new: Dataset | None) -> dict[str, set[str]]:
    """Those of which neither the training rows nor the new ones have enough."""
    rare, summaries = {}, record.column_summaries()
    # These are quoted all over a page, and tell nothing of any row.
    public = {*map(str, record.schema.outcome.classes), *(c.name for c in record.schema.columns)}
    for column in (column for column in record.schema.columns if column.is_category):
        counts = summaries[column.name].counts if column.name in summaries else ()
        sizes = Counter(dict.fromkeys(map(str, column.levels), 0))
        sizes.update(dict(zip(map(str, column.levels), counts, strict=False)))
        if new is not None and column.name in new.names:
            at = new.names.index(column.name)
            labels, in_new = new.columns[at].labels, new.label_counts(at)
            for label, n_rows in zip(map(str, labels), in_new.tolist(), strict=False):
                sizes[label] = max(sizes[label], n_rows)
        rare[column.name] = {label for label, n in sizes.items() if n < LEAST_ROWS} - public
    return rare


def _rare_terms(record: Record, labels: dict[str, set[str]]) -> frozenset[str]:
    design = record.predictor.design
    if record.history is None:
        # Without the rows, words cannot be counted.
        texts = {column.name for column in record.schema.columns if column.kind == "text"}
        named = Discretion(False, labels)
        return frozenset(
            c.name
            for c in design
            if texts & set(c.sources) or (c.label and named.mentions(c.title))
        )
    x: Any = record.predictor.transform(record.history.data).x
    if isinstance(x, np.ndarray):
        # All but a few rows have the same value only if most of the first ones do.
        n_odd = (x != np.median(x[: 2 * LEAST_ROWS + 1], axis=0)).sum(axis=0)
    else:
        n_odd = np.bincount(x.indices[x.data != 0], minlength=len(design))
    return frozenset(
        c.name for c, n in zip(design, n_odd, strict=True) if c.label and n < LEAST_ROWS
    )


def _pooled(curve: pd.DataFrame, seen: pd.Series) -> pd.DataFrame:
    """A curve at a column's own values, with those of few rows averaged with their neighbours."""
    if len(seen) < LEAST_ROWS:
        return curve[:0]
    is_date = seen.dtype.kind == "M"
    numbers = (seen - seen.min()).dt.total_seconds() if is_date else seen.astype(np.float64)
    means = pd.Series(pooled_values(numbers.to_numpy()), seen.index)
    means = seen.min() + pd.to_timedelta(means, "s") if is_date else means
    curve = curve.assign(value=curve["value"].map(means.groupby(seen).first()))
    keys = [name for name in curve if name != "prediction"]
    return curve.groupby(keys, sort=False, as_index=False)["prediction"].mean()

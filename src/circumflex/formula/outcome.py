"""The left side of a formula."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from circumflex.core.arrays import Floats
from circumflex.core.dataset import Column
from circumflex.core.errors import CircumflexError, count
from circumflex.core.state import storable
from circumflex.formula.expression import (
    Evaluator,
    Node,
    column_node,
    named_arguments,
    read_expression,
)
from circumflex.tables.encoding import decode_column, encode
from circumflex.tables.frames import aligned, as_frame, has_names, require_columns

#: Each undoes a function or an operator, given the result and the constant argument.
_INVERSES: dict[str, Callable[..., Floats]] = {
    "I": lambda y: y,
    "negative": np.negative,
    "log": lambda y, base=math.e: base**y,
    "log2": np.exp2,
    "log10": lambda y: 10**y,
    "log1p": np.expm1,
    "exp": np.log,
    "sqrt": lambda y: np.square(np.maximum(y, 0)),
    "+": np.subtract,
    "-": np.add,
    "*": np.divide,
    "/": np.multiply,
    "^": lambda y, power: y ** (1 / power),
}
_INVERSES_AFTER_CONSTANT: dict[str, Callable[..., Floats]] = {
    "+": np.subtract,
    "*": np.divide,
    "-": lambda y, constant: constant - y,
    "/": lambda y, constant: constant / y,
}


@storable("outcome_term")
@dataclass(frozen=True)
class OutcomeTerm:
    """`as_classes` is true where the formula wrapped it in `factor()`."""

    node: Node
    label: str
    as_classes: bool = False

    @classmethod
    def of_column(cls, name: str) -> OutcomeTerm:
        return cls(column_node(name), name)

    @classmethod
    def of_values(cls, values: pd.Series | pd.DataFrame) -> OutcomeTerm:
        """The term for what `aligned_outcome` gave, so that a table with its columns is scored."""
        if isinstance(values, pd.Series):
            return cls.of_column("y" if values.name is None else str(values.name))
        names = list(values.columns)
        return cls(Node("Surv", tuple(map(column_node, names))), f"Surv({', '.join(names)})")

    @property
    def sources(self) -> tuple[str, ...]:
        return self.node.sources

    @property
    def is_transformed(self) -> bool:
        return self.node.kind != "column"

    def evaluate(self, frame: pd.DataFrame, columns: tuple[Column, ...] | None = None) -> Any:
        """The outcome of each row: a Series, or a table where it has several parts.

        `columns` types its sources as they were in training.
        """
        require_columns(frame, self.sources)
        if self.node.kind == "Surv":
            parts = (OutcomeTerm(node, ", ".join(node.sources)) for node in self.node.arguments)
            return pd.concat([part.evaluate(frame, columns) for part in parts], axis=1)
        if not self.is_transformed:
            return frame[self.node.value]
        if columns:
            columns = tuple(each for each in columns if each.name in self.sources)
        data = encode(frame[list(self.sources)], columns)
        value = Evaluator(data).value(self.node)
        undefined = ~np.isfinite(value.numbers) & ~np.isnan(data.x).any(axis=1)
        if undefined.any():
            raise CircumflexError(
                f"The outcome {self.label} is undefined or infinite in "
                f"{count(int(undefined.sum()), 'row')}. Choose another transformation, such as "
                "log1p() for zeros, or leave those rows out."
            )
        return pd.Series(decode_column(value.numbers, value.column), frame.index, name=self.label)

    def applied_to(self, values: pd.Series, frame: pd.DataFrame) -> pd.Series:
        """The term, with these `values` in place of its first source. Where undefined, missing."""
        first, *others = self.sources
        require_columns(frame, others)
        data = encode(pd.DataFrame({first: values.array} | {n: frame[n].array for n in others}))
        value = Evaluator(data).value(self.node)
        numbers = np.where(np.isfinite(value.numbers), value.numbers, np.nan)
        return pd.Series(decode_column(numbers, value.column), frame.index, name=self.label)

    def invert(self, values: Floats) -> Floats:
        """Predictions on the scale of the outcome's own column."""
        node = self.node
        while node.kind != "column":
            inner = [part for part in node.arguments if part.sources]
            plain = [a.arguments[0] if a.kind == "keyword" else a for a in node.arguments]
            constants = [part.value for part in plain if part.kind == "number"]
            leads = bool(inner) and node.arguments[0] is inner[0]
            undo = (_INVERSES if leads else _INVERSES_AFTER_CONSTANT).get(node.kind)
            if undo is None or len(inner) != 1 or not len(plain) - 1 == len(constants) <= 1:
                raise CircumflexError(
                    f"The outcome {self.label} cannot be undone. Predict it on its own scale."
                )
            with np.errstate(all="ignore"):
                values, node = undo(values, *constants), inner[0]
        return values


def read_surv(text: str, columns: frozenset[str]) -> OutcomeTerm | None:
    """`Surv(time, event)` or `Surv(start, stop, event)`, or None for any other left side."""
    if not (found := re.fullmatch(r"(?:survival::)?(?:[Ss]urv|Hist)\s*\((.*\))", text, re.DOTALL)):
        return None
    # R needs factor() around the codes of competing events.
    arguments = re.sub(r"\b(?:as\.)?factor\(([^(),]+)\)", r"\1", found[1])
    # As a list with a first item, whose other items `named_arguments` reads.
    listed = read_expression(f"c(0, {arguments}", columns)
    names = ("time", "time2", "event", "type")
    given = named_arguments(Node("Surv", listed.arguments), names)
    if given.get("type", Node("text", value="right")).value not in ("right", "counting", "mstate"):
        raise CircumflexError(
            "Surv() is for right censoring, with or without a late start. Left and interval "
            "censoring are not supported. Give each row's last time known to be free of the event, "
            "or the time of its event, as in Surv(time, event)."
        )
    parts = tuple(given[name] for name in names[:3] if name in given)
    if len(parts) < 2 or not all(node.sources for node in parts):
        raise CircumflexError(
            "Surv() takes two columns, as in Surv(time, event): how long each row was followed, "
            "and whether that ended in the event. With a late start, write "
            "Surv(start, stop, event)."
        )
    return OutcomeTerm(Node("Surv", parts), " ".join(text.split()))


def aligned_outcome(y: Any, frame: pd.DataFrame, labelled: bool) -> Any:
    """`y` beside `frame`: one column, or a table of any start, a time and an event.

    In a record array, as scikit-survival has, the event comes first.
    """
    if isinstance(y, np.ndarray) and y.dtype.names:
        y = pd.DataFrame(y)
        y = y.iloc[:, ::-1].to_dict("list") if y.dtypes.iloc[0].kind == "b" else y.to_dict("list")
    elif (y.shape if hasattr(y, "shape") else np.shape(y))[1:] not in ((2,), (3,)):
        return aligned(y, "y", frame, labelled)
    table, indexed = as_frame(y, "y"), labelled and isinstance(y, pd.DataFrame)
    names = list(table.columns) if has_names(y) else ["start", "time", "event"][-table.shape[1] :]
    parts = [aligned(table.iloc[:, at], "y", frame, indexed) for at in range(len(names))]
    return pd.concat(parts, axis=1, keys=names)

"""The left side of a formula."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from circumflex.core.arrays import Floats
from circumflex.core.dataset import Column
from circumflex.core.errors import CircumflexError, count
from circumflex.core.state import storable
from circumflex.formula.evaluation import Evaluator
from circumflex.formula.expression import Node, column_node
from circumflex.tables.encoding import decode_column, encode, require_columns

#: Each undoes a function or an operator, given the result and the constant argument.
_INVERSES: dict[str, Callable[..., Floats]] = {
    "I": lambda y: y,
    "negative": np.negative,
    "log": lambda y, base=math.e: base**y,
    "log2": np.exp2,
    "log10": lambda y: 10**y,
    "log1p": np.expm1,
    "exp": np.log,
    "sqrt": lambda y: np.square(y.clip(0)),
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

    @property
    def sources(self) -> tuple[str, ...]:
        return self.node.sources

    @property
    def is_transformed(self) -> bool:
        return self.node.kind != "column"

    def evaluate(self, frame: pd.DataFrame, columns: tuple[Column, ...] | None = None) -> pd.Series:
        """The outcome of each row. `columns` types its sources as they were in training."""
        require_columns(frame, self.sources)
        if not self.is_transformed:
            return frame[self.node.value]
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
                    f"The outcome {self.label} cannot be undone. Leave out original_scale=True."
                )
            with np.errstate(all="ignore"):
                values, node = undo(values, *constants), inner[0]
        return values

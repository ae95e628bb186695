"""What every model with standard errors can be asked for."""

from __future__ import annotations

import copy
from typing import Self

import pandas as pd

from circumflex.learners.linear import printing


class Tested:
    """A fitted model with standard errors and tests, which do not depend on the weights' scale."""

    #: Why it gives none after all, in a sentence.
    untested_: str = ""

    def as_counts(self) -> Self:
        """The model with R's standard errors and tests, for weights that count repeated rows."""
        return self

    def without_tests(self, reason: str) -> Self:
        """A copy with estimates alone, for when what came before the fit makes tests invalid."""
        model = copy.copy(self)
        model.untested_ = reason
        return model

    def printed_table(self, table: pd.DataFrame) -> str:
        """An `Equation.summary`, as far as it is valid."""
        if not len(table):
            return "No coefficients."
        if self.untested_:
            return printing.numbers_table(table[["Estimate"]])
        return printing.tests_table(table)

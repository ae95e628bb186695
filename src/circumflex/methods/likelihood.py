"""What the methods that extend `glm` share."""

from __future__ import annotations

from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError
from circumflex.core.method import Parameter, Params
from circumflex.methods.linear import WithFamily

#: Each step of these fits inverts a matrix with a row for every coefficient.
MAX_COEFFICIENTS = 2_000

FAMILY = Parameter(
    "family",
    None,
    "The outcome's distribution: by default binomial for classes, gaussian for a number",
    str,
    choices=("binomial", "gaussian", "poisson"),
)


class ByLikelihood(WithFamily):
    """A method for two classes, a number or a count."""

    tasks = ("two classes", "regression")
    weights = offset = True

    def n_coefficients(self, data: Dataset, params: Params) -> int:
        return data.n_columns

    def check(self, data: Dataset, params: Params) -> None:
        super().check(data, params)
        if (needed := self.n_coefficients(data, params)) > MAX_COEFFICIENTS:
            raise CircumflexError(
                f"The model would have {needed:,} coefficients, and the limit for '{self.name}' is "
                f"{MAX_COEFFICIENTS:,}. Use fewer columns, or the method 'glmnet'."
            )

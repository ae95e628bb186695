"""Rubin's (1987) rules, for estimates from the completed tables of a multiple imputation."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from circumflex.core.arrays import Floats, qr_triangle

if TYPE_CHECKING:
    from circumflex.learners.linear.equation import Equation


def pooled_root(equations: Sequence[Equation]) -> Floats:
    """A root of the total covariance: the part within the tables, then a column for each table."""
    m = len(equations)
    roots = [each.root for each in equations if each.root is not None]
    within = qr_triangle(np.hstack(roots).T).T / np.sqrt(m)
    values = np.nan_to_num([each.values for each in equations], posinf=0, neginf=0)
    between = (values - values.mean(axis=0)).T * np.sqrt((1 + 1 / m) / (m - 1))
    return np.hstack([within, between])


def df_and_fmi(root: Floats, errors: Floats, m: int, complete: float) -> dict[str, Floats]:
    """Each estimate's degrees of freedom, and its fraction of missing information."""
    with np.errstate(invalid="ignore"):
        share = np.square(root[:, -m:]).sum(axis=1) / np.square(errors)
    # An estimate that is exactly known, as a contrast of a row with itself is, lacks nothing.
    share[errors == 0] = 0
    df = _df(share, m - 1, complete)
    return {"df": df, "fmi": share + (1 - share) * 2 / (df + 3)}


def joint_df(increase: float, k: int, m: int, complete: float) -> float:
    """The denominator's, in the D1 test of `k` estimates whose variance has a mean `increase`.

    They are those of Reiter (2007), where there are enough tables and rows for his expansion.
    """
    t = k * (m - 1)
    if k > 1 and t > 4:
        a, v = increase * t / (t - 2), complete * (complete + 1) / (complete + 3)
        c1, c2 = v - 2 * (1 + a), v - 4 * (1 + a)
        if c2 > 0:
            terms = c1 / (1 + a) ** 2 + (8 * c1 / c2 + 4) / (1 + a) + 4 / c1
            terms += 16 * c1 / c2**2 + 8 / c2
            return float(4 + c2 / (1 + a * a * terms / (t - 4)))
    return float(_df(np.array(increase / (1 + increase)), t * (1 + 1 / k) / 2, complete))


def _df(share: Floats, between: float, complete: float) -> Floats:
    """Barnard and Rubin's (1999), where this `share` of the variance lies between the tables."""
    observed = (1 - share) * complete * (complete + 1) / (complete + 3)
    return np.asarray(observed * between / (between + np.square(share) * observed))

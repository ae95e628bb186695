"""The backward pass: the best terms for a model of each size."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from circumflex.core.arrays import Bools, Floats
from circumflex.learners.mars import kernels
from circumflex.learners.mars.forward import ForwardPass, gcv_factor
from circumflex.learners.mars.terms import Terms


@dataclass(frozen=True, eq=False)
class PruningPath:
    """Entry k of each array describes the model of k + 1 of the forward pass's `terms`.

    `coefficients` is sizes by the subset's own terms by responses, padded with zeros.
    """

    terms: Terms
    stopped_because: str
    subsets: Bools
    coefficients: Floats
    rss: Floats
    gcv: Floats

    def best_size(self, most: int | None) -> int:
        """The number of terms, up to `most`, with the least GCV."""
        return int(self.gcv[:most].argmin()) + 1

    def importance(self, size: int, n_columns: int) -> Floats:
        """The root of the fall in GCV, summed over the subsets up to `size` that use a column."""
        uses = self.subsets[1:size] @ self.terms.uses(n_columns)
        falls = -np.diff(self.gcv[:size]) / self.gcv[0]
        importance: Floats = np.sqrt(np.maximum(falls @ uses, 0))
        return importance


def prune(forward: ForwardPass) -> PruningPath:
    """Run the forward pass, then take its terms away one by one."""
    stopped_because = forward.run()
    n_terms = len(forward.terms)
    subsets = np.ones((n_terms, n_terms), dtype=bool)
    rss = np.full(n_terms, np.inf)
    coefficients = np.zeros((n_terms, n_terms, len(forward.residuals)))
    recipes = forward.recipes[:n_terms, :n_terms].copy()
    kernels.eliminate(recipes, forward.effects[:n_terms], subsets, rss, coefficients)
    rss += forward.loss
    factors = gcv_factor(np.arange(1, n_terms + 1), forward.n_rows, forward.settings.penalty)
    gcv = np.multiply(rss, factors, out=np.full(n_terms, np.inf), where=np.isfinite(factors))
    terms = Terms.from_factors(forward.terms)
    return PruningPath(terms, stopped_because, subsets, coefficients, rss, gcv)

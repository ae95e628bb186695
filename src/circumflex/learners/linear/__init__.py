"""Models that are linear in their coefficients, and the solvers that they share."""

"""Generalised additive models: a penalised spline for each column."""

"""Quinlan's rule models, Cubist and C5.0, on the grower of the single trees."""

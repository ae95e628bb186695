"""Functions of a predictor and its history."""

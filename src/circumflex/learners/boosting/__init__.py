"""Gradient boosting: LightGBM fits, and our own kernel predicts from its text."""

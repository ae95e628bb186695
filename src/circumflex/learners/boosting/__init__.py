"""Gradient boosting: a library grows the trees, and our own kernel predicts from their arrays."""

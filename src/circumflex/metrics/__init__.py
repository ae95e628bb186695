"""Scores, the confusion matrix and curves."""

"""Plots. Each returns its axes, or its figure where it has several panels."""

"""Multivariate adaptive regression splines (Friedman 1991), and the models built on them."""

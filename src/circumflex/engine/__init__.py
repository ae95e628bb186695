"""Tries what a search proposes on resamples, here or on a cluster, and refits the best."""

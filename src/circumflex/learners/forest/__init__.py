"""Random forests: the grower's kernels, the stored trees, and the estimators."""

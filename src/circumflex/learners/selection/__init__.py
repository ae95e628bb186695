"""Linear models on a subset of the columns, chosen one step at a time."""

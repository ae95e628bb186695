"""The kinds of outcome: one class each, with its reading, null model, metrics and output."""

"""From rows to a prediction: steps, a model and adjustments, unfitted and fitted."""

"""Methods for numbers as forecasters, and the intervals of any forecast."""

"""Models of a right-censored time to an event."""

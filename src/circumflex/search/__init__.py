"""Which candidates to try next, and which to choose."""

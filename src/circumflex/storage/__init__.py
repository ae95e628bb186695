"""The model file: writing it, reading it, and upgrading older formats."""

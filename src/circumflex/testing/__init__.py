"""Tools for the authors of methods."""

from circumflex.testing.checks import MethodCheckError, check_method

__all__ = ["MethodCheckError", "check_method"]

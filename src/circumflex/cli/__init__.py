"""The command line. Numerical code is imported inside its functions, so that --help is quick."""

from circumflex.cli.app import main

__all__ = ["main"]

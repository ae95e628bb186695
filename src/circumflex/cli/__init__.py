"""The command line. Nothing here imports the numerical stack until a command runs."""

from circumflex.cli.app import main

__all__ = ["main"]

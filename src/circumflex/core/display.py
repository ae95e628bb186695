"""The one seam between results and their printouts, plots and pages."""

import importlib
from typing import Any


def render(renderer: str, *arguments: Any) -> Any:
    """Call one of the functions that `circumflex.report` lists. It loads only now."""
    return getattr(importlib.import_module("circumflex.report"), renderer)(*arguments)

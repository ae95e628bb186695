"""Results for a reader: as printouts, plots and pages, or as values that JSON can hold."""

import importlib
import math
from typing import Any

import numpy as np


def render(renderer: str, *arguments: Any) -> Any:
    """Call one of the functions that `circumflex.report` lists. It loads only now."""
    return getattr(importlib.import_module("circumflex.report"), renderer)(*arguments)


def plain(value: Any) -> Any:
    """An undefined number becomes None, and an object its text."""
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value if value is None or isinstance(value, int | float | str) else str(value)

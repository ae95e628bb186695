"""Results as values that JSON can hold."""

import math
from typing import Any

import numpy as np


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

"""Digests that are equal in every process, and the seeds made from them."""

import hashlib
from typing import Any

import numpy as np


def digest(*parts: Any) -> str:
    """A digest of plain values, arrays and containers of them."""
    hasher = hashlib.blake2b(digest_size=16)

    def add(value: Any) -> None:
        if isinstance(value, np.ndarray) and value.dtype.kind != "O":
            hasher.update(f"{value.dtype}{value.shape}".encode())
            hasher.update(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
        elif isinstance(value, dict):
            add(sorted(value.items(), key=lambda item: str(item[0])))
        elif isinstance(value, list | tuple | np.ndarray):
            hasher.update(f"[{len(value)}".encode())
            for item in value:
                add(item)
        elif hasattr(value, "get_params") and not isinstance(value, type):
            add((type(value).__qualname__, value.get_params(deep=False)))
        elif callable(value):
            # A function's repr holds its address, which differs between processes.
            add(getattr(value, "__qualname__", type(value).__qualname__))
        else:
            plain = value.item() if isinstance(value, np.generic) else value
            hasher.update(f"{plain!r};".encode())

    add(parts)
    return hasher.hexdigest()


def derive_seed(*parts: Any) -> int:
    """A seed below 2**31, which every library takes."""
    return int(digest(*parts)[:8], 16) >> 1

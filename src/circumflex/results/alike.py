"""Fits whose held-out predictions can be set side by side."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from circumflex.core.errors import CircumflexError
from circumflex.results.trained import TrainedModel


def alike_fits(given: Any, caller: str) -> dict[str, TrainedModel]:
    """Two or more named fits, from a dict, a list or a comparison, once shown to be alike."""
    given = getattr(given, "fits", given)
    fits = list(given.values() if isinstance(given, Mapping) else _items(given))
    if len(fits) < 2 or not all(isinstance(fit, TrainedModel) for fit in fits):
        raise CircumflexError(
            f"{caller} takes two or more trained models: {caller}({{'a': first, 'b': second}})."
        )
    names = given if isinstance(given, Mapping) else distinct_labels(fit.method for fit in fits)
    named = dict(zip(map(str, names), fits, strict=True))
    (first_name, first), *others = named.items()
    for name, fit in others:
        if difference := _difference(first, fit, caller):
            raise CircumflexError(
                f"'{first_name}' and '{name}' have different {difference}, so they cannot be set "
                "side by side. Train both with the same data, control, seed, weights and positive "
                "class, or use compare()."
            )
    return named


def distinct_labels(names: Iterable[str]) -> list[str]:
    """`knn`, `knn 2`, and so on where a name repeats."""
    seen: dict[str, int] = {}
    labels = []
    for name in names:
        seen[name] = seen.get(name, 0) + 1
        labels.append(name if seen[name] == 1 else f"{name} {seen[name]}")
    return labels


def _items(given: Any) -> Iterable[Any]:
    return given if isinstance(given, Iterable) else [given]


def _difference(first: TrainedModel, second: TrainedModel, caller: str) -> str:
    one, other = (fit.resampled_history(f"{caller}()").experiment for fit in (first, second))
    outcomes = one.data.outcome, other.data.outcome
    same = {
        "outcomes": outcomes[0].classes == outcomes[1].classes
        and np.array_equal(one.data.y, other.data.y),
        "times to predict at": outcomes[0].places == outcomes[1].places,
        "positive classes": first.positive == second.positive,
        "weights": np.array_equal(one.data.weights_or_ones, other.data.weights_or_ones),
        "resamples": one.pooled == other.pooled
        and one.resamples.fingerprint == other.resamples.fingerprint,
    }
    return next((what for what, is_same in same.items() if not is_same), "")

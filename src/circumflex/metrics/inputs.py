"""Users' columns of predictions and truth, checked and turned into arrays."""

from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from circumflex.core.arrays import Floats, Ints
from circumflex.core.errors import CircumflexError, count, listing
from circumflex.core.limits import MAX_CLASSES
from circumflex.core.model import Prediction
from circumflex.metrics.predicted_rows import PredictedRows
from circumflex.outcomes.classes import Classes
from circumflex.outcomes.positive import choose_positive, find_class
from circumflex.tables.column_types import level_key
from circumflex.tables.frames import as_series


def read_columns(**given: Any) -> dict[str, pd.Series]:
    """The arguments that are not None, as complete columns of the same rows."""
    given = {name: values for name, values in given.items() if values is not None}
    columns = {name: as_series(values, name) for name, values in given.items()}
    require_same_rows(given)
    for name, values in columns.items():
        if missing := int(values.isna().sum()):
            raise CircumflexError(
                f"{name} is missing in {missing:,} of {count(len(values), 'row')}. "
                "Fill those rows in, or leave them out of every argument."
            )
    return columns


def require_same_rows(given: dict[str, Any]) -> None:
    """Refuse no rows, differing lengths, and pandas objects with differing indexes."""
    (first, values), *others = given.items()
    for name, other in others:
        if len(other) != len(values):
            raise CircumflexError(
                f"{first} has {count(len(values), 'row')} but {name} has {len(other):,}. "
                "Give one of each per row."
            )
    if not len(values):
        raise CircumflexError(f"{first} has no rows, so there is nothing to score.")
    indexed = [name for name in given if _has_index(given[name])]
    for name in indexed[1:]:
        if not given[name].index.equals(given[indexed[0]].index):
            raise CircumflexError(
                f"{indexed[0]} and {name} have different indexes, so their rows may not match. "
                "Align them, or pass .to_numpy() to match rows by position."
            )


def read_numbers(values: pd.Series, what: str) -> Floats:
    try:
        numbers: Floats = values.to_numpy(np.float64)
    except (TypeError, ValueError) as error:
        words = values[pd.to_numeric(values.astype(object), errors="coerce").isna()]
        raise CircumflexError(
            f"{what} must hold numbers, but it holds {listing(words.unique(), 3)}."
        ) from error
    if infinite := int(np.isinf(numbers).sum()):
        raise CircumflexError(f"{what} has {count(infinite, 'infinite value')}. Replace them.")
    return numbers


def read_weights(values: pd.Series | None) -> Floats | None:
    if values is None:
        return None
    weights = read_numbers(values, "weights")
    if unknown := int((~np.isfinite(weights)).sum()):
        raise CircumflexError(
            f"weights is missing or infinite in {count(unknown, 'row')}. Fill it in."
        )
    if (weights < 0).any() or not weights.any():
        raise CircumflexError("weights must not be negative, and some must be above zero.")
    return weights


def holds_numbers(values: pd.Series) -> bool:
    return types.infer_dtype(values) in ("integer", "floating", "mixed-integer-float", "decimal")


def read_classes(values: pd.Series, what: str) -> tuple[list[Any], Ints]:
    """The labels that occur, sorted or in their categories' order, and each row's position."""
    codes, distinct = pd.factorize(values, sort=True)
    labels = [label.item() if isinstance(label, np.generic) else label for label in distinct]
    fractions = [label for label in labels if isinstance(label, float) and label % 1]
    if fractions and not isinstance(values.dtype, pd.CategoricalDtype):
        raise CircumflexError(
            f"{what} must hold classes, but it holds numbers such as {fractions[0]:.4g}. "
            "Cut probabilities at a threshold first, or score numbers with post_resample()."
        )
    if len(labels) > MAX_CLASSES:
        raise CircumflexError(
            f"{what} has {len(labels):,} classes, and the limit is {MAX_CLASSES:,}. "
            "Merge rare classes, or score numbers with post_resample()."
        )
    return labels, codes.astype(np.int64)


def event_position(classes: list[Any], positive: Any, values: pd.Series) -> int:
    """The event class, which among three or more must be named and is set against the rest."""
    if len(classes) < 2:
        raise CircumflexError(
            f"Every observed row is of the class {listing(classes)}. Give rows of both classes."
        )
    if len(classes) == 2:
        return choose_positive(classes, positive, values)
    return named_event(classes, positive)


def named_event(classes: list[Any], positive: Any) -> int:
    if positive is None:
        raise CircumflexError(
            f"There are {len(classes):,} classes: {listing(classes)}. "
            "Name one with positive= to score it against the rest."
        )
    return find_class(classes, positive)


def class_predictions(
    columns: dict[str, pd.Series], positive: Any = None, against_rest: bool = False
) -> PredictedRows:
    """The `observed` and `predicted` classes of `columns`, coded alike.

    With `against_rest`, all classes but a given `positive` become one.
    """
    observed, observed_codes = read_classes(columns["observed"], "observed")
    predicted, predicted_codes = read_classes(columns["predicted"], "predicted")
    classes = _joint_classes(observed, predicted, columns, positive)
    positions = {_key(label): position for position, label in enumerate(classes)}
    if against_rest and positive is not None:
        event = find_class(classes, positive)
        positions = {key: int(position == event) for key, position in positions.items()}
        classes, positive = [False, True], True

    def recode(labels: list[Any], codes: Ints) -> Ints:
        return np.array([positions[_key(label)] for label in labels], dtype=np.int64)[codes]

    return PredictedRows(
        Classes(
            "observed", tuple(classes), choose_positive(classes, positive, columns["observed"])
        ),
        recode(observed, observed_codes),
        Prediction(recode(predicted, predicted_codes)),
        read_weights(columns.get("weights")),
    )


def _joint_classes(
    observed: list[Any], predicted: list[Any], columns: dict[str, pd.Series], positive: Any
) -> list[Any]:
    found = {_key(label): label for label in [*predicted, *observed]}
    if len(found) == len(observed) + len(predicted) and len(found) > 2:
        raise CircumflexError(
            f"predicted holds {listing(predicted)} but observed holds {listing(observed)}, so no "
            "row can match. Give both the same labels."
        )
    declared = [
        label
        for name in ("observed", "predicted")
        if isinstance(columns[name].dtype, pd.CategoricalDtype)
        for label in columns[name].cat.categories.tolist()
    ]
    if len(found) == 1:
        truths = [False, True] if isinstance(observed[0], bool) else []
        absent = declared or truths or ([] if positive is None else [positive])
        found = {_key(label): label for label in [*absent, *observed]}
    if len(found) == 1:
        raise CircumflexError(
            f"Only the class {listing(observed)} occurs. Give observed as a category that lists "
            "both classes."
        )
    ordered = sorted(found.values(), key=lambda label: (isinstance(label, str), label))
    keys = dict.fromkeys(map(_key, [*declared, *ordered]))
    return [found[key] for key in keys if key in found]


def _key(label: Any) -> str:
    """True is 1 here, so that `probability > 0.5` can be set beside a 0/1 outcome."""
    return level_key(int(label) if isinstance(label, bool) else label)


def _has_index(values: Any) -> bool:
    return isinstance(values, pd.Series | pd.DataFrame)

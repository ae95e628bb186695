"""How to resample, and how to choose among the candidates."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field, fields
from functools import partial
from numbers import Integral, Real
from typing import Any

import numpy as np

from circumflex.core.errors import CircumflexError, control_of, count, keyword, listing, match_name
from circumflex.core.seeds import digest
from circumflex.core.state import storable
from circumflex.resampling.given import read_index
from circumflex.resampling.splits import Resamples, limit_resamples

_WINDOW = dict.fromkeys(("initial_window", "horizon", "fixed_window", "skip", "gap"))

# The arguments that each method takes, with their defaults. Windows depend on the data.
METHODS: dict[str, dict[str, Any]] = {
    "boot": {"number": 25},
    "boot632": {"number": 25},
    "optimism_boot": {"number": 25},
    "cv": {"number": 10},
    "repeatedcv": {"number": 10, "repeats": 1},
    "LOOCV": {},
    "LGOCV": {"number": 25, "p": 0.75},
    "timeslice": _WINDOW | {"number": None},
    "oob": {},
    "none": {},
}
SEARCHES = ("grid", "random", "race", "bayes")
SELECTIONS = ("best", "oneSE", "tolerance")
SAMPLINGS = ("down", "up", "smote")


Bound = float | bool | None


class _Default(str):
    """A method that the user did not name."""


class _SplitterName(str):
    """A splitter, under its name. A saved model holds the name and the splits, and no code."""

    splitter: Any


@storable("train_control")
@dataclass(frozen=True, eq=False, repr=False)
class TrainControl:
    """How `train` resamples the rows and chooses a candidate.

    Args:
        method: `boot`, `boot632`, `optimism_boot`, `cv`, `repeatedcv`, `LOOCV`, `LGOCV`,
            `timeslice`, `oob`, `none`, or a scikit-learn splitter. With `time=`, the default is
            `timeslice`.
        number: The number of folds (10), of draws (25), or of the latest slices to keep (all).
        repeats: How often `repeatedcv` repeats the folds (1).
        p: The share of rows that `LGOCV` trains on (0.75).
        initial_window: The periods in the first training window of `timeslice`.
        horizon: The periods held out after each window.
        fixed_window: Whether the window slides (True) or grows (False).
        skip: The slices to pass over after each one that is used.
        gap: The periods left out between each training window and its held-out periods. With
            `time=`, `cv` takes it too.
        index: The training rows of each resample, or what a `create_*` function returned.
        index_out: The held-out rows of each resample; by default, the rest.
        search: `grid`, `random`, `race` or `bayes`.
        selection: `best`, `oneSE` or `tolerance`.
        sampling: `down`, `up` or `smote`, done inside each resample.
        prediction_bounds: `(low, high)` for numeric predictions. Each is a number, None for
            no bound, or True for the training outcome's extreme.

    >>> import circumflex as cx
    >>> cx.TrainControl("repeated_cv", repeats=3, selection="one_se")
    TrainControl('repeatedcv', number=10, repeats=3, selection='oneSE')
    """

    method: Any = _Default("boot")  # noqa: RUF009
    _: KW_ONLY
    number: int | None = None
    repeats: int | None = None
    p: float | None = None
    initial_window: int | None = None
    horizon: int | None = None
    fixed_window: bool | None = None
    skip: int | None = None
    gap: int | None = None
    index: Any = None
    index_out: Any = None
    search: Any = "grid"
    selection: str = "best"
    sampling: str | None = None
    prediction_bounds: tuple[Bound, Bound] | None = None
    method_named: bool = field(init=False, default=False)

    def __post_init__(self) -> None:
        settle = vars(self).update
        settle(method=self._read_method())
        settle(self._read_arguments(), method_named=not isinstance(self.method, _Default))
        settle(self._read_index(), prediction_bounds=_read_bounds(self.prediction_bounds))
        if not hasattr(self.search, "propose"):
            settle(search=match_name("search", self.search, SEARCHES))
        settle(selection=match_name("selection", self.selection, SELECTIONS))
        if self.sampling is not None:
            settle(sampling=match_name("sampling", self.sampling, SAMPLINGS))
        self._refuse_conflicts()

    @property
    def splitter(self) -> Any:
        """The scikit-learn splitter that was given as the method, or None."""
        return self.method.splitter if isinstance(self.method, _SplitterName) else None

    @property
    def is_reusable(self) -> bool:
        """False after loading, for a splitter, of which a model file holds only the name."""
        return self.method in METHODS or self.splitter is not None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TrainControl) and self._digest() == other._digest()

    def __hash__(self) -> int:
        return hash(self._digest())

    def __repr__(self) -> str:
        shown = [str(self.method) if self.splitter else repr(str(self.method))]
        for setting in fields(self)[1:-1]:
            value = getattr(self, setting.name)
            if value is not None and setting.name.startswith("index"):
                shown.append(f"{setting.name}=<{count(len(value), 'resample')}>")
            elif value != setting.default:
                shown.append(f"{setting.name}={value!r}")
        return f"TrainControl({', '.join(shown)})"

    def _digest(self) -> str:
        index = self.index.fingerprint if isinstance(self.index, Resamples) else self.index
        return digest({**vars(self), "index": index})

    def _read_method(self) -> str:
        method = self.method
        if isinstance(method, _Default) and any(vars(self)[name] is not None for name in _WINDOW):
            return "timeslice"
        if isinstance(method, _Default | _SplitterName):
            return method
        if isinstance(method, str):
            return match_name("resampling method", method, METHODS)
        if isinstance(method, type) or not hasattr(method, "split"):
            raise CircumflexError(
                f"The resampling method must be one of {listing(METHODS, 9)}, or a scikit-learn "
                "splitter such as KFold(5). Splits that you have made go in index=."
            )
        name = _SplitterName(" ".join(repr(method).split()))
        name.splitter = method
        return name

    def _read_arguments(self) -> dict[str, Any]:
        arguments = dict(METHODS.get(self.method, {}))
        for name, read in _READERS.items():
            if getattr(self, name) is None:
                continue
            if name not in arguments and (self.method, name) != ("cv", "gap"):
                takers = [method for method, taken in METHODS.items() if name in taken]
                raise CircumflexError(
                    f"The resampling method '{self.method}' has no use for {keyword(name)}. Leave "
                    f"it out, or choose a method that takes it: {listing(takers)}."
                )
            arguments[name] = read(getattr(self, name))
        if self.method in ("cv", "repeatedcv") and self.index is None:
            whole_number("The number of folds", arguments["number"], least=2)
        limit_resamples((arguments.get("number") or 1) * arguments.get("repeats", 1))
        return arguments

    def _read_index(self) -> dict[str, Any]:
        if self.index is None:
            if self.index_out is not None:
                raise CircumflexError("index_out needs index, the training rows of each resample.")
            return {}
        if self.splitter or self.method in ("oob", "none"):
            raise CircumflexError(
                f"The resampling method '{self.method}' has no use for index=. Leave out one."
            )
        index, index_out = read_index(self.index, self.index_out)
        return {"index": index, "index_out": index_out}

    def _refuse_conflicts(self) -> None:
        if self.method == "oob" and self.sampling:
            raise CircumflexError(
                f"Out-of-bag scores would leak with {keyword('sampling')}, which changes the rows "
                f"before the bags are drawn. Use {control_of('cv')}."
            )
        for setting, value in (("search", "race"), ("selection", "oneSE")):
            if getattr(self, setting) == value and self.method in ("LOOCV", "oob", "none"):
                raise CircumflexError(
                    f"{keyword(setting, value)} needs a score from each of several resamples, "
                    f"which '{self.method}' does not give. Use {control_of('cv')}."
                )


def _read_bounds(bounds: Any) -> tuple[Bound, Bound] | None:
    if bounds is None:
        return None
    pair = list(bounds) if isinstance(bounds, tuple | list) else []
    if len(pair) != 2 or not all(bound is None or isinstance(bound, Real) for bound in pair):
        raise CircumflexError(
            "prediction_bounds must be (low, high), each a number, None for no bound, or True "
            f"for the training outcome's extreme, not {bounds!r}."
        )
    low, high = map(_read_bound, pair)
    if isinstance(low, float) and isinstance(high, float) and low >= high:
        raise CircumflexError(f"prediction_bounds must be (low, high), and {low:g} >= {high:g}.")
    return low, high


def _read_bound(bound: Any) -> Bound:
    if bound is None or bound is False or math.isnan(bound):
        return None
    return True if bound is True else float(bound)


def whole_number(name: str, value: object, least: int = 1) -> int:
    whole = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    if whole and not isinstance(value, bool) and isinstance(value, Real) and not value < least:
        return int(float(value))
    raise CircumflexError(f"{name} must be a whole number of at least {least}, not {value!r}.")


def training_share(p: object) -> float:
    if isinstance(p, Real) and 0 < float(p) < 1:
        return float(p)
    raise CircumflexError(
        f"p is the share of rows to train on: give a number between 0 and 1 such as 0.75, "
        f"not {p!r}."
    )


def true_or_false(name: str, value: object) -> bool:
    if isinstance(value, bool | np.bool_):
        return bool(value)
    raise CircumflexError(f"{name} must be True or False, not {value!r}.")


_READERS: dict[str, Callable[[Any], Any]] = {
    "number": partial(whole_number, "number"),
    "repeats": partial(whole_number, "repeats"),
    "p": training_share,
    "initial_window": partial(whole_number, "initial_window"),
    "horizon": partial(whole_number, "horizon"),
    "fixed_window": partial(true_or_false, "fixed_window"),
    "skip": partial(whole_number, "skip", least=0),
    "gap": partial(whole_number, "gap", least=0),
}

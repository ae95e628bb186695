"""From the user's tune_grid, tune_length and params to candidates, or to a space of them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from circumflex.core.arrays import Floats
from circumflex.core.errors import CircumflexError, either, keyword, listing, match_name
from circumflex.core.limits import MAX_CANDIDATES
from circumflex.core.method import Method, Parameter, Params, Range, Ranges, cross, sort_key
from circumflex.core.seeds import digest
from circumflex.pipeline.pipeline import Pipeline
from circumflex.search.base import SearchHistory
from circumflex.tables.frames import as_frame

MAX_TUNE_LENGTH = 1_000
DEFAULT_TUNE_LENGTH = 3

_CARET_SPELLINGS = {"lambda": "penalty", "ntree": "n_trees", "num_trees": "n_trees"}


class KnownParameters:
    """The parameters that a method and its steps take."""

    def __init__(self, method: Method, step_options: Mapping[str, Parameter]) -> None:
        self.owner = method.name
        self.known = {each.name: each for each in method.parameters} | dict(step_options)

    @classmethod
    def of(cls, pipeline: Pipeline) -> KnownParameters:
        return cls(pipeline.inner, pipeline.chain.parameters)

    def name(self, given: Any) -> str:
        if given in self.known:
            return str(given)
        ours = _CARET_SPELLINGS.get(str(given).replace(".", "_"))
        if ours in self.known:
            raise CircumflexError(f"Unknown parameter '{given}'. Did you mean '{ours}'?")
        return match_name("parameter", given, self.known, f"for the method '{self.owner}'")

    def checked(self, params: Any) -> Params:
        if not isinstance(params, Mapping):
            raise CircumflexError("params must be a dict, such as {'n_trees': 1000}.")
        named = {self.name(given): value for given, value in params.items()}
        return {name: self.known[name].check(value) for name, value in named.items()}


def explicit_grid(tune_grid: Any, parameters: KnownParameters, fixed: Params) -> list[Params]:
    """A dict of lists, crossed; or a table or a list of dicts, as it is."""
    if isinstance(tune_grid, Mapping):
        values = {parameters.name(name): _values(given) for name, given in tune_grid.items()}
        check_size(math.prod(map(len, values.values())))
        rows = cross(**values)
    else:
        is_records = isinstance(tune_grid, list) and all(isinstance(r, dict) for r in tune_grid)
        rows = tune_grid if is_records else as_frame(tune_grid, "tune_grid").to_dict("records")
        check_size(len(rows))
    if not rows:
        raise CircumflexError(
            f"{either('tune_grid', '--grid')} has no candidates. Give each parameter a value."
        )
    candidates = [parameters.checked(row) for row in rows]
    if any(each.keys() != candidates[0].keys() for each in candidates):
        raise CircumflexError(
            f"Every candidate in {either('tune_grid', '--grid')} must name the same parameters."
        )
    _refuse_overlap(fixed, candidates[0])
    return _tidy(candidates)


def explicit_ranges(tune_grid: Any, parameters: KnownParameters, fixed: Params) -> Ranges:
    """A `tune_grid` that holds a `Range`, checked. Empty if it holds none."""
    axes = tune_grid.values() if isinstance(tune_grid, Mapping) else ()
    if not any(isinstance(axis, Range) for axis in axes):
        return {}
    ranges: Ranges = {}
    for name, given in tune_grid.items():
        parameter = parameters.known[parameters.name(name)]
        values = [given.low, given.high] if isinstance(given, Range) else _values(given)
        checked = [parameter.check(value) for value in values]
        ranges[parameter.name] = given if isinstance(given, Range) else checked
    _refuse_overlap(fixed, ranges)
    return ranges


def with_fixed_values(rows: list[Params], pipeline: Pipeline) -> list[Params]:
    """Candidates that a method made, with the user's fixed values put in."""
    check_size(len(rows))
    known, fixed = KnownParameters.of(pipeline), pipeline.params
    rows = [{name: fixed.get(name, value) for name, value in row.items()} for row in rows or [{}]]
    return _tidy([known.checked(row) for row in rows])


def edges_reached(chosen: Params, tried: list[Params], pipeline: Pipeline) -> dict[str, str]:
    """The chosen numbers that are the "smallest" or "largest" tried, and could go further."""
    known, edges = KnownParameters.of(pipeline).known, {}
    for name, value in chosen.items():
        values = [row.get(name) for row in tried]
        numbers = {v for v in values if isinstance(v, int | float) and not isinstance(v, bool)}
        if len(numbers) < 2 or not isinstance(value, int | float) or None in values:
            continue
        if value == min(numbers) and value not in (0, known[name].low):
            edges[name] = "smallest"
        elif value == max(numbers) and value != known[name].high:
            edges[name] = "largest"
    return edges


def _refuse_overlap(fixed: Params, tuned: Mapping[str, Any]) -> None:
    if both := fixed.keys() & tuned.keys():
        raise CircumflexError(
            f"{listing(both)} is in both {either('tune_grid', '--grid')} and params. Keep one."
        )


def check_tune_length(length: Any) -> int:
    return int(Parameter("tune_length", 3, kind=int, low=1, high=MAX_TUNE_LENGTH).check(length))


def _values(given: Any) -> Any:
    if isinstance(given, range):
        return given
    many = isinstance(given, Iterable) and not isinstance(given, str | Mapping)
    return list(given) if many and not hasattr(given, "get_params") else [given]


def check_size(n_candidates: int) -> None:
    if n_candidates > MAX_CANDIDATES:
        raise CircumflexError(
            f"The grid has {n_candidates:,} candidates, and the limit is {MAX_CANDIDATES:,}. Give "
            f"fewer values, or use {keyword('search', 'random')}."
        )


def _tidy(candidates: list[Params]) -> list[Params]:
    """Each candidate once, in an order that does not depend on the user's."""
    distinct = {digest(candidate): candidate for candidate in candidates}
    names = list(candidates[0])
    return sorted(distinct.values(), key=lambda row: [sort_key(row.get(name)) for name in names])


_DIGITS = 4


@dataclass(frozen=True)
class Space:
    """One axis for each of the `ranges`. The `whole` parameters take whole numbers."""

    ranges: Ranges
    whole: frozenset[str]

    @classmethod
    def of(cls, given: Ranges, history: SearchHistory) -> Space:
        """The `given` ranges, or else the method's own for what the user has not fixed."""
        pipeline = history.pipeline
        if not given:
            own = pipeline.inner.ranges(history.design(), pipeline.params)
            given = {name: axis for name, axis in own.items() if name not in pipeline.params}
        known = KnownParameters.of(pipeline).known
        whole = [
            name
            for name, axis in given.items()
            if isinstance(axis, Range) and (known[name].kind or type(axis.low + axis.high)) is int
        ]
        return cls(given, frozenset(whole))

    def __len__(self) -> int:
        return len(self.ranges)

    def candidates(self, points: Floats) -> list[Params]:
        """The candidate at each point of the cube."""
        columns = [self._values(name, at) for name, at in zip(self.ranges, points.T, strict=True)]
        return [dict(zip(self.ranges, row, strict=True)) for row in zip(*columns, strict=True)]

    def points(self, candidates: list[Params]) -> Floats:
        """Where each candidate lies in the cube."""
        return np.column_stack([self._places(n, [c[n] for c in candidates]) for n in self.ranges])

    def _ends(self, name: str, axis: Range) -> Floats:
        """Each whole number gets the stretch that rounds to it."""
        reach = 0.5 if name in self.whole else 0
        ends = np.array([axis.low - reach, axis.high + reach])
        return np.log(ends) if axis.log else ends

    def _values(self, name: str, places: Floats) -> list[Any]:
        if not isinstance(axis := self.ranges[name], Range):
            return [axis[min(int(place * len(axis)), len(axis) - 1)] for place in places]
        values = np.interp(places, (0, 1), self._ends(name, axis))
        values = np.exp(values) if axis.log else values
        if name in self.whole:
            return [int(v) for v in values.round().clip(np.ceil(axis.low), np.floor(axis.high))]
        return [float(np.clip(float(f"{v:.{_DIGITS}g}"), axis.low, axis.high)) for v in values]

    def _places(self, name: str, values: list[Any]) -> Floats:
        if not isinstance(axis := self.ranges[name], Range):
            place = {digest(value): (at + 0.5) / len(axis) for at, value in enumerate(axis)}
            return np.array([place[digest(value)] for value in values])
        scaled = np.log(values) if axis.log else np.array(values)
        return np.asarray(np.interp(scaled, self._ends(name, axis), (0, 1)))

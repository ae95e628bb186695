"""From the user's `tune_grid`, `tune_length` and `params` to a list of candidates."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Any

from circumflex.core.errors import CircumflexError, listing, match_name
from circumflex.core.limits import MAX_CANDIDATES
from circumflex.core.method import Method, Parameter, Params, Range, Ranges, cross, sort_key
from circumflex.core.seeds import digest
from circumflex.pipeline.pipeline import Pipeline
from circumflex.tables.frames import as_frame

MAX_TUNE_LENGTH = 1_000
DEFAULT_TUNE_LENGTH = 3

_CARET_SPELLINGS = {"lambda": "penalty", "ntree": "n_trees", "num_trees": "n_trees"}


class Vocabulary:
    """The parameters that a method and its steps take."""

    def __init__(self, method: Method, step_options: Mapping[str, Parameter]) -> None:
        self.owner = method.name
        self.known = {each.name: each for each in method.parameters} | dict(step_options)

    @classmethod
    def of(cls, pipeline: Pipeline) -> Vocabulary:
        return cls(pipeline.method, pipeline.recipe.parameters)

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


def explicit_grid(tune_grid: Any, vocabulary: Vocabulary, fixed: Params) -> list[Params]:
    """A dict of lists, crossed; or a table or a list of dicts, as it is."""
    if isinstance(tune_grid, Mapping):
        values = {vocabulary.name(name): _values(given) for name, given in tune_grid.items()}
        check_size(math.prod(map(len, values.values())))
        rows = cross(**values)
    else:
        is_records = isinstance(tune_grid, list) and all(isinstance(r, dict) for r in tune_grid)
        rows = tune_grid if is_records else as_frame(tune_grid, "tune_grid").to_dict("records")
        check_size(len(rows))
    if not rows:
        raise CircumflexError("tune_grid has no candidates. Give each parameter a value.")
    candidates = [vocabulary.checked(row) for row in rows]
    if any(each.keys() != candidates[0].keys() for each in candidates):
        raise CircumflexError("Every candidate in tune_grid must name the same parameters.")
    _refuse_overlap(fixed, candidates[0])
    return _tidy(candidates)


def explicit_ranges(tune_grid: Any, vocabulary: Vocabulary, fixed: Params) -> Ranges:
    """A `tune_grid` that holds a `Range`, checked. Empty if it holds none."""
    if not isinstance(tune_grid, Mapping) or not any(
        isinstance(v, Range) for v in tune_grid.values()
    ):
        return {}
    ranges: Ranges = {}
    for name, given in tune_grid.items():
        parameter = vocabulary.known[vocabulary.name(name)]
        values = [given.low, given.high] if isinstance(given, Range) else _values(given)
        checked = [parameter.check(value) for value in values]
        ranges[parameter.name] = given if isinstance(given, Range) else checked
    _refuse_overlap(fixed, ranges)
    return ranges


def with_fixed_values(rows: list[Params], pipeline: Pipeline) -> list[Params]:
    """Candidates that a method made, with the user's fixed values put in."""
    check_size(len(rows))
    known, fixed = Vocabulary.of(pipeline), pipeline.params
    return _tidy(
        [known.checked({n: fixed.get(n, v) for n, v in row.items()}) for row in rows or [{}]]
    )


def edges_reached(chosen: Params, tried: list[Params], pipeline: Pipeline) -> dict[str, str]:
    """The chosen numbers that are the "smallest" or "largest" tried, and could go further."""
    known, edges = Vocabulary.of(pipeline).known, {}
    for name, value in chosen.items():
        values = [row.get(name) for row in tried]
        numbers = {
            each for each in values if isinstance(each, int | float) and not isinstance(each, bool)
        }
        if len(numbers) < 2 or not isinstance(value, int | float) or None in values:
            continue
        if value == min(numbers) and value not in (0, known[name].low):
            edges[name] = "smallest"
        elif value == max(numbers) and value != known[name].high:
            edges[name] = "largest"
    return edges


def _refuse_overlap(fixed: Params, tuned: Mapping[str, Any]) -> None:
    if both := fixed.keys() & tuned.keys():
        raise CircumflexError(f"{listing(both)} is in both tune_grid and params. Keep one.")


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
            f"The grid has {n_candidates:,} candidates, and the limit is {MAX_CANDIDATES:,}. "
            "Give fewer values, or use search='random'."
        )


def _tidy(candidates: list[Params]) -> list[Params]:
    """Each candidate once, in an order that does not depend on the user's."""
    distinct = {digest(candidate): candidate for candidate in candidates}
    names = list(candidates[0])
    return sorted(distinct.values(), key=lambda row: [sort_key(row.get(name)) for name in names])

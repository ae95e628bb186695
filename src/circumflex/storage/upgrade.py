"""Turns the JSON of an older model file into today's, before any object is built.

Each older format has a module with three tables by tag, which lead to the next format:

- `RENAMED` has the new name of each field that has one.
- `ADDED` has the new fields, each with the JSON that keeps an old model's behaviour. One whose
  name ends with an underscore is given only to an object that was fitted.
- `REWRITTEN` has a function from an object's old fields to the JSON that takes its place. The
  objects within those fields are upgraded already, and each array stands in place of its number.

These modules import no stored class, because they must keep working however the classes change.
"""

from types import ModuleType

from circumflex.core.arrays import Array
from circumflex.core.state import is_fitted_attribute
from circumflex.storage import format_1, format_2
from circumflex.storage.format_1 import Json, stored

_OLDER_FORMATS = (format_1, format_2)


def upgrade(state: Json, arrays: list[Array], from_format: int) -> Json:
    """`state`, the model.json of a file in `from_format`, as today's format has it."""
    state = _with_arrays_in_place(state, arrays)
    for older in _OLDER_FORMATS[from_format - 1 :]:
        state = _in_next_format(state, older)
    return state


def _with_arrays_in_place(state: Json, arrays: list[Array]) -> Json:
    match state:
        case {"array": int(position)}:
            return arrays[position]
        case dict():
            return {key: _with_arrays_in_place(value, arrays) for key, value in state.items()}
        case list():
            return [_with_arrays_in_place(item, arrays) for item in state]
    return state


def _in_next_format(state: Json, older: ModuleType) -> Json:
    match state:
        case {"object": str(tag), "fields": dict(old)}:
            renamed = older.RENAMED.get(tag, {})
            fields = {renamed.get(k, k): _in_next_format(value, older) for k, value in old.items()}
            fitted = any(map(is_fitted_attribute, fields))
            for name, value in older.ADDED.get(tag, {}).items():
                if fitted or not is_fitted_attribute(name):
                    fields.setdefault(name, value)
            return older.REWRITTEN[tag](fields) if tag in older.REWRITTEN else stored(tag, fields)
        case dict():
            return {key: _in_next_format(value, older) for key, value in state.items()}
        case list():
            return [_in_next_format(item, older) for item in state]
    return state

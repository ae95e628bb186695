"""A trained model to plain state (JSON, numeric arrays and users' estimators), and back."""

from __future__ import annotations

import functools
import importlib
import io
import json
import math
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy

from circumflex.core.arrays import Array
from circumflex.core.dataset import Column
from circumflex.core.errors import CircumflexError, either, listing
from circumflex.core.estimators import add_new_parameters
from circumflex.core.files import require_unpacked_size
from circumflex.core.method import Method, Params
from circumflex.core.model import Model
from circumflex.core.outcome import Task
from circumflex.core.state import (
    STORED_CLASSES,
    fields_of,
    is_computed,
    mismatch,
    require,
    storable,
    tag_of,
)
from circumflex.core.step import Step
from circumflex.methods.registry import built_in_method, is_built_in, own_method

#: Beyond what skops itself trusts. These only hold numbers or choose among formulas.
TRUSTED = (
    "numpy.dtype",
    "sklearn.compose._column_transformer._RemainderColsList",
    "sklearn.compose._column_transformer.make_column_selector",
    "sklearn.feature_selection._univariate_selection.chi2",
    "sklearn.feature_selection._univariate_selection.f_classif",
    "sklearn.feature_selection._univariate_selection.f_regression",
    "sklearn.neural_network._stochastic_optimizers.AdamOptimizer",
    "sklearn.neural_network._stochastic_optimizers.SGDOptimizer",
    "sklearn.utils._bunch.Bunch",
)
#: Where scikit-learn's estimators keep training rows.
_ROW_ATTRIBUTES = ("_fit_X", "support_vectors_", "X_train_", "X_fit_")
_MANY_COLUMNS = 200

MODULES = Path(__file__).with_name("modules.json")


class Refused(Exception):
    """The file is whole, but is not opened: it is too new, or holds types that are not trusted."""


@storable("absent_method")
class AbsentMethod(Method):
    """Stands for a user's own method, whose code is not in the file."""

    probabilities = False
    # So that a refit is refused for want of the code, and not of an ability.
    weights = out_of_bag = True

    def __init__(self, name: str) -> None:
        self.name = name

    def build(self, params: Params, task: Task) -> Any:
        raise CircumflexError(
            f"The code of the method '{self.name}' is not saved with a model. "
            "Call register_method before load."
        )


class Packer:
    """Turns values into JSON. It collects their `arrays`, and users' objects in `foreign`.

    A model or a step that keeps training rows says which in `holds_rows`, and `rows_held` lists it.
    """

    def __init__(self) -> None:
        self.arrays: list[Array] = []
        self.foreign: list[bytes] = []
        self.rows_held: dict[str, None] = {}
        #: Once it is packed, so that the record only refers to it.
        self.predictor: object = None
        self._positions: dict[int, int] = {}

    def pack(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, float) and not math.isfinite(value):
            return {"float": repr(value)}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if value is self.predictor:
            return {"foreign": {"part": "predictor"}}
        if isinstance(value, Model | Step) and value.holds_rows:
            self.rows_held[value.holds_rows] = None
        if (tag := tag_of(value)) is not None:
            return {"object": tag, "fields": self._fields(value, tag)}
        if isinstance(value, list):
            return [self.pack(item) for item in value]
        if isinstance(value, tuple):
            if len(value) >= _MANY_COLUMNS and all(type(each) is Column for each in value):
                return self._columns(value)
            return {"tuple": [self.pack(item) for item in value]}
        if isinstance(value, dict):
            return {"dict": [[self.pack(key), self.pack(item)] for key, item in value.items()]}
        if isinstance(value, np.ndarray):
            return self._array(value)
        if type(value).__name__ == "csr_array":
            return {"csr": self.pack([value.data, value.indices, value.indptr, *value.shape])}
        return {"foreign": self._foreign(value)}

    def _columns(self, columns: tuple[Column, ...]) -> Any:
        """Only what sets each apart from the first, so that a model of words loads far sooner."""
        cells = {name: [vars(each)[name] for each in columns] for name in vars(columns[0])}
        # Levels of 1 and of True are equal, and yet not the same.
        own = {k: v for k, v in cells.items() if any(each is not v[0] for each in v)}
        return {"columns": self.pack(columns[0]), "own": {k: self.pack(v) for k, v in own.items()}}

    def _fields(self, value: Any, tag: str) -> dict[str, Any]:
        cls = type(value)
        fields = {name: field for name, field in vars(value).items() if not is_computed(cls, name)}
        if fault := mismatch(fields_of(tag), fields):
            raise CircumflexError(
                f"This model could not be opened again, so it is not saved: its {cls.__name__} "
                f"{fault}. Undo any change to the model's attributes, or use joblib.dump."
            )
        return {name: self.pack(field) for name, field in fields.items()}

    def _array(self, array: Array) -> dict[str, Any]:
        if array.dtype.kind not in "biuf":
            return {"labels": self.pack(array.tolist()), "text": array.dtype.kind == "U"}
        if id(array) not in self._positions:
            self._positions[id(array)] = len(self.arrays)
            self.arrays.append(array)
        return {"array": self._positions[id(array)]}

    def _foreign(self, value: Any) -> Any:
        if isinstance(value, Method):
            built_in = is_built_in(value.name) and type(value) is type(built_in_method(value.name))
            return {"method": value.name} if built_in else {"own_method": value.name}
        if isinstance(value, pd.Index):
            return self._index(value)
        self.foreign.append(_through_skops(value))
        described = zipfile.ZipFile(io.BytesIO(self.foreign[-1])).read("schema.json").decode()
        if any(f'"{name}"' in described for name in _ROW_ATTRIBUTES):
            self.rows_held[f"those that {type(value).__name__} keeps"] = None
        return {"skops": len(self.foreign) - 1}

    def _index(self, index: pd.Index) -> Any:
        if isinstance(index, pd.MultiIndex):
            levels = map(index.get_level_values, range(index.nlevels))
            return {"levels": [self._index(level) for level in levels]}
        name = None if index.name is None else str(index.name)
        if isinstance(index, pd.RangeIndex):
            return {"range": [index.start, index.stop, index.step], "name": name}
        if isinstance(index, pd.DatetimeIndex):
            moments, zone = self.pack(index.asi8), None if index.tz is None else str(index.tz)
            return {"moments": moments, "unit": index.unit, "zone": zone, "name": name}
        labels = np.asarray(index)
        if labels.dtype.kind not in "biuf":
            plain = [each if isinstance(each, int | float) else str(each) for each in index]
            labels = np.array(plain, dtype=object)
        return {"index": self.pack(labels), "name": name}


class Unpacker:
    """Rebuilds what a `Packer` packed. It builds only `@storable` classes, and calls none."""

    def __init__(
        self, arrays: list[Array], foreign: Sequence[bytes] = (), trusted: Sequence[Any] = ()
    ) -> None:
        names = [t if isinstance(t, str) else f"{t.__module__}.{t.__name__}" for t in trusted]
        self.arrays, self.foreign, self.trusted = arrays, foreign, [*TRUSTED, *names]
        self.predictor: object = None
        if unknown := sorted(set(foreign_types(foreign)) - set(self.trusted)):
            raise Refused(
                f"its estimator holds types outside the trusted list: {listing(unknown, 30)}. If "
                "you trust the file, name them "
                f"{either('in load(path, trusted=[...]), or ', '')}with --trust."
            )

    def unpack(self, state: Any) -> Any:
        match state:
            case list():
                return [self.unpack(item) for item in state]
            case {"object": str(tag), "fields": dict(fields)}:
                return self._object(tag, fields)
            case {"tuple": list(items)}:
                return tuple(self.unpack(items))
            case {"columns": first, "own": dict(own)}:
                return self._columns(self.unpack(first), {k: self.unpack(own[k]) for k in own})
            case {"dict": list(pairs)}:
                return dict(self.unpack(pairs))
            case {"array": int(position)}:
                return self.arrays[position]
            case {"csr": list(parts)}:
                cells, columns, starts, *shape = self.unpack(parts)
                matrix = scipy.sparse.csr_array((cells, columns, starts), shape=tuple(shape))
                matrix.check_format()
                return matrix
            case {"labels": list(labels), "text": text}:
                return np.array(self.unpack(labels), dtype=str if text else object)
            case {"float": str(text)}:
                return float(text)
            case {"foreign": foreign}:
                return self._foreign(foreign)
        require(not isinstance(state, dict), "an entry of unknown kind")
        return state

    def _object(self, tag: str, fields: dict[str, Any]) -> Any:
        if tag not in STORED_CLASSES and tag in _modules():
            # Importing a module registers its classes. The file has no say in which module.
            importlib.import_module(_modules()[tag])
        if tag not in STORED_CLASSES:
            raise CircumflexError(f"it holds an unknown kind of object, '{tag}'")
        declared, values = fields_of(tag), {k: self.unpack(each) for k, each in fields.items()}
        fault = mismatch(declared, values)
        require(not fault, f"'{tag}' {fault}")
        instance: Any = object.__new__(STORED_CLASSES[tag])
        vars(instance).update(values)
        # Only an object that was never fitted may lack a required field.
        is_whole = all(name in values for name, each in declared.items() if each.required)
        if is_whole and hasattr(instance, "check_state"):
            instance.check_state()
        return instance

    def _columns(self, first: Any, own: dict[str, Any]) -> tuple[Column, ...]:
        declared, columns = fields_of("column"), []
        require(type(first) is Column and own and own.keys() <= declared.keys(), "the columns")
        for name, cells in own.items():
            require(all(map(declared[name].type.admits, cells)), f"the columns' {name}")
        for cells in zip(*own.values(), strict=True):
            columns.append(object.__new__(Column))
            vars(columns[-1]).update(vars(first) | dict(zip(own, cells, strict=True)))
        return tuple(columns)

    def _foreign(self, state: Any) -> Any:
        match state:
            case {"method": str(name)} if is_built_in(name):
                return built_in_method(name)
            case {"part": "predictor"}:
                return self.predictor
            case {"own_method": str(name)}:
                return own_method(name) or AbsentMethod(name)
            case {"levels": list(levels)}:
                return pd.MultiIndex.from_arrays([self._foreign(each) for each in levels])
            case {"range": list(bounds), "name": name}:
                return pd.RangeIndex(*bounds, name=name)
            case {"moments": moments, "unit": str(unit), "zone": zone, "name": name}:
                index = pd.DatetimeIndex(self.unpack(moments).view(f"M8[{unit}]"), name=name)
                return index.tz_localize("UTC").tz_convert(zone) if zone else index
            case {"index": labels, "name": name}:
                return pd.Index(self.unpack(labels), name=name).infer_objects()
            case {"skops": int(position)}:
                import skops.io

                loaded = skops.io.loads(self.foreign[position], trusted=self.trusted)
                add_new_parameters(loaded)
                return loaded
        raise CircumflexError("it holds an object that has no plain state")


def foreign_types(parts: Sequence[bytes]) -> list[str]:
    """The types in users' objects that skops does not trust by itself."""
    if not parts:
        return []
    import skops.io

    entries = (entry for part in parts for entry in zipfile.ZipFile(io.BytesIO(part)).infolist())
    require_unpacked_size(sum(entry.file_size for entry in entries), "its estimator")
    return [name for part in parts for name in skops.io.get_untrusted_types(data=part)]


def _through_skops(value: Any) -> bytes:
    import skops.io

    try:
        content: bytes = skops.io.dumps(value)
        # A file that could never be opened again must not be written.
        skops.io.loads(content, trusted=skops.io.get_untrusted_types(data=content))
    except Exception as error:
        raise CircumflexError(
            f"A {type(value).__name__} in this model cannot be saved without pickle "
            f"({type(error).__name__}: {error}). Replace any lambda with a named function of a "
            "module, or keep the model with joblib.dump."
        ) from error
    return content


@functools.cache
def _modules() -> dict[str, str]:
    """The module of each tag, so that loading a model imports only what it is made of."""
    return dict(json.loads(MODULES.read_text()))

"""The parts of a trained model that are not plain state: methods, indexes and users' estimators."""

from __future__ import annotations

import functools
import importlib
import io
import json
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from circumflex.core.arrays import Array
from circumflex.core.errors import CircumflexError, either, listing
from circumflex.core.estimators import add_new_parameters
from circumflex.core.files import require_unpacked_size
from circumflex.core.method import Method, Params
from circumflex.core.model import Model
from circumflex.core.outcome import Task
from circumflex.core.state import Packer, Unpacker, storable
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


MODULES = Path(__file__).with_name("modules.json")


class Untrusted(Exception):
    """The file holds types that the user has not named."""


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


class ModelPacker(Packer):
    """`foreign` collects users' objects, each as skops wrote it.

    A model or a step that keeps training rows says which in `holds_rows`, and `rows_held` lists it.
    """

    def __init__(self) -> None:
        super().__init__()
        self.foreign: list[bytes] = []
        self.rows_held: dict[str, None] = {}
        #: Once it is packed, so that the record only refers to it.
        self.predictor: object = None

    def pack(self, value: Any) -> Any:
        if value is self.predictor and value is not None:
            return {"foreign": {"part": "predictor"}}
        if isinstance(value, Model | Step) and value.holds_rows:
            self.rows_held[value.holds_rows] = None
        return super().pack(value)

    def pack_foreign(self, value: Any) -> Any:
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
            return {
                "levels": [self._index(index.get_level_values(i)) for i in range(index.nlevels)]
            }
        name = None if index.name is None else str(index.name)
        if isinstance(index, pd.RangeIndex):
            return {"range": [index.start, index.stop, index.step], "name": name}
        if isinstance(index, pd.DatetimeIndex):
            zone = index.tz and str(index.tz)
            return {
                "moments": self.pack(index.asi8),
                "unit": index.unit,
                "zone": zone,
                "name": name,
            }
        labels = np.asarray(index)
        if labels.dtype.kind not in "biuf":
            plain = [
                each if isinstance(each, int | float) else str(each) for each in index.tolist()
            ]
            labels = np.array(plain, dtype=object)
        return {"index": self.pack(labels), "name": name}


class ModelUnpacker(Unpacker):
    def __init__(self, arrays: list[Array], foreign: list[bytes], trusted: list[Any]) -> None:
        super().__init__(arrays)
        names = [t if isinstance(t, str) else f"{t.__module__}.{t.__name__}" for t in trusted]
        self.foreign, self.trusted = foreign, [*TRUSTED, *names]
        self.predictor: object = None
        if unknown := sorted(set(foreign_types(foreign)) - set(self.trusted)):
            raise Untrusted(
                f"its estimator holds types outside the trusted list: {listing(unknown, 30)}. If "
                "you trust the file, name them "
                f"{either('in load(path, trusted=[...]), or ', '')}with --trust."
            )

    def find_class(self, tag: str) -> type | None:
        """Importing a module registers its storable classes. The file has no say in which."""
        if super().find_class(tag) is None and tag in _modules():
            importlib.import_module(_modules()[tag])
        return super().find_class(tag)

    def unpack_foreign(self, state: Any) -> Any:
        match state:
            case {"method": str(name)} if is_built_in(name):
                return built_in_method(name)
            case {"part": "predictor"}:
                return self.predictor
            case {"own_method": str(name)}:
                return own_method(name) or AbsentMethod(name)
            case {"levels": list(levels)}:
                return pd.MultiIndex.from_arrays([self.unpack_foreign(each) for each in levels])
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
        return super().unpack_foreign(state)


def foreign_types(parts: list[bytes]) -> list[str]:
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

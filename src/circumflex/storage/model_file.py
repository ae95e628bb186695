"""The model file: a zip of JSON and plain arrays. docs/model-file.md gives the format."""

from __future__ import annotations

import hashlib
import io
import itertools
import json
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, TypeVar

import numpy as np

import circumflex
from circumflex.core.arrays import Array
from circumflex.core.errors import CircumflexError, keyword
from circumflex.core.files import PathLike, replacing, require_unpacked_size
from circumflex.core.state import require
from circumflex.storage.packing import Packer, Refused, Unpacker

Stored = TypeVar("Stored")

FORMAT = 3

_MANIFEST = "manifest.json"
_PARTS = {"predictor": "model.json", "record": "record.json"}


def write_model(predictor: object, record: object, path: PathLike) -> str:
    """Gives the training rows that its parts say they hold, in words; empty if none."""
    packer = Packer()
    states = [packer.pack(predictor)]
    packer.predictor = predictor
    states.append(packer.pack(record))
    parts = {
        name: json.dumps(state, separators=(",", ":"), allow_nan=False).encode()
        for name, state in zip(_PARTS.values(), states, strict=True)
    }
    parts |= {f"foreign/{at}.skops": content for at, content in enumerate(packer.foreign)}
    size = sum(map(len, parts.values())) + sum(array.nbytes + 128 for array in packer.arrays)
    mend = f"Save it with {keyword('slim', True)}, or fit a smaller one."
    require_unpacked_size(size, "The model", mend)
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        digests = {}
        for name, content in itertools.chain(parts.items(), _array_parts(packer.arrays)):
            digests[name] = hashlib.sha256(content).hexdigest()
            _add(archive, name, content)
        manifest = {"format": FORMAT, "circumflex": circumflex.__version__, "sha256": digests}
        _add(archive, _MANIFEST, json.dumps(manifest, indent=1).encode())
    return "; ".join(packer.rows_held)


def read_model(
    path: PathLike, expected: type[Stored], trusted: list[Any]
) -> tuple[Stored, Callable[[], Any]]:
    """The predictor, and what unpacks the record. The whole file is read and checked at once."""
    try:
        file = Path(path).open("rb")  # noqa: SIM115
    except OSError as error:
        raise CircumflexError(f"Cannot read '{path}': {error.strerror}. Check the path.") from error
    with _refusing_damage(path), file:
        states, unpacker = _read(file, trusted)
        predictor = unpacker.predictor = unpacker.unpack(states["predictor"])
        if not isinstance(predictor, expected):
            raise CircumflexError("it holds no trained model")

    def read_record() -> Any:
        with _refusing_damage(path):
            return unpacker.unpack(states["record"])

    return predictor, read_record


@contextmanager
def _refusing_damage(path: PathLike) -> Iterator[None]:
    try:
        yield
    except Refused as error:
        raise CircumflexError(f"Cannot open '{path}': {error}") from None
    except MemoryError:
        raise CircumflexError(
            f"Cannot open '{path}': it needs more memory than there is."
        ) from None
    except Exception as error:
        # Whatever a damaged file trips over, the user's mend is the same.
        is_ours = isinstance(error, CircumflexError)
        cause = str(error).rstrip(".") if is_ours else "it is damaged, or is no model file"
        raise CircumflexError(
            f"Cannot open '{path}': {cause}. Use a whole, unedited copy of the "
            "file that save() or --save wrote."
        ) from error


def _array_parts(arrays: list[Array]) -> Iterable[tuple[str, bytes]]:
    for position, array in enumerate(arrays):
        buffer = io.BytesIO()
        np.save(buffer, array, allow_pickle=False)
        yield f"arrays/{position}.npy", buffer.getvalue()


def _add(archive: zipfile.ZipFile, name: str, content: bytes) -> None:
    # With no date, equal models give equal files.
    archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED, compresslevel=1)


def _read(file: IO[bytes], trusted: list[Any]) -> tuple[dict[str, Any], Unpacker]:
    with zipfile.ZipFile(file) as archive:
        require_unpacked_size(sum(entry.file_size for entry in archive.infolist()), "it")
        manifest = json.loads(archive.read(_MANIFEST))
        if manifest["format"] > FORMAT:
            raise Refused(
                f"it has format {manifest['format']}, from a newer circumflex, and this one reads "
                f"up to format {FORMAT}. Upgrade circumflex."
            )
        require(manifest["format"] in range(1, FORMAT + 1), "the format version")

        def content(name: str) -> bytes:
            data = archive.read(name)
            if hashlib.sha256(data).hexdigest() != manifest["sha256"][name]:
                raise CircumflexError(f"its part '{name}' was changed after it was saved")
            return data

        def numbered(folder: str, suffix: str) -> Iterable[bytes]:
            n_parts = sum(name.startswith(f"{folder}/") for name in manifest["sha256"])
            return (content(f"{folder}/{position}.{suffix}") for position in range(n_parts))

        arrays = [np.load(io.BytesIO(a), allow_pickle=False) for a in numbered("arrays", "npy")]
        require(all(a.dtype.kind in "biuf" and a.dtype.isnative for a in arrays), "an array's type")
        unpacker = Unpacker(arrays, list(numbered("foreign", "skops")), trusted)
        if manifest["format"] == FORMAT:
            return {part: json.loads(content(name)) for part, name in _PARTS.items()}, unpacker
        from circumflex.storage.upgrade import upgrade

        return upgrade(json.loads(content("model.json")), arrays, manifest["format"]), unpacker

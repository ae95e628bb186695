"""The model file: a zip of JSON and plain arrays. docs/model-file.md gives the format."""

from __future__ import annotations

import hashlib
import io
import json
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any, TypeVar

import numpy as np

import circumflex
from circumflex.core.errors import CircumflexError, keyword
from circumflex.core.files import PathLike, replacing, require_unpacked_size
from circumflex.core.state import require
from circumflex.storage.packing import ModelPacker, ModelUnpacker, Untrusted
from circumflex.storage.upgrade import FORMAT, upgrade

Stored = TypeVar("Stored")

_MANIFEST, _STATE = "manifest.json", "model.json"


def write_model(fit: object, path: PathLike) -> str:
    """Gives the training rows that its parts say they hold, in words; empty if none."""
    packer = ModelPacker()
    state = json.dumps(packer.pack(fit), separators=(",", ":"), allow_nan=False).encode()
    size = len(state) + sum(a.nbytes + 128 for a in packer.arrays) + sum(map(len, packer.foreign))
    require_unpacked_size(
        size, "The model", f"Save it with {keyword('slim', True)}, or fit a smaller one."
    )
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        digests = {}
        for name, content in _members(state, packer):
            digests[name] = hashlib.sha256(content).hexdigest()
            _add(archive, name, content)
        manifest = {"format": FORMAT, "circumflex": circumflex.__version__, "sha256": digests}
        _add(archive, _MANIFEST, json.dumps(manifest, indent=1).encode())
    return "; ".join(packer.rows_held)


def read_model(path: PathLike, expected: type[Stored], trusted: list[Any]) -> Stored:
    try:
        file = Path(path).open("rb")  # noqa: SIM115
    except OSError as error:
        raise CircumflexError(f"Cannot read '{path}': {error.strerror}. Check the path.") from error
    try:
        with file:
            return _read(file, expected, trusted)
    except (Untrusted, _Newer) as error:
        raise CircumflexError(f"Cannot open '{path}': {error}") from None
    except MemoryError:
        raise CircumflexError(
            f"Cannot open '{path}': it needs more memory than there is."
        ) from None
    except Exception as error:
        # Whatever a damaged file trips over, the user's mend is the same.
        cause = (
            error if isinstance(error, CircumflexError) else "it is damaged, or is no model file"
        )
        raise CircumflexError(
            f"Cannot open '{path}': {str(cause).rstrip('.')}. Use a whole, unedited copy of the "
            "file that save() or --save wrote."
        ) from error


class _Newer(Exception):
    """The file is of a later format."""


def _members(state: bytes, packer: ModelPacker) -> Iterable[tuple[str, bytes]]:
    yield _STATE, state
    for position, array in enumerate(packer.arrays):
        buffer = io.BytesIO()
        np.save(buffer, array, allow_pickle=False)
        yield f"arrays/{position}.npy", buffer.getvalue()
    for position, content in enumerate(packer.foreign):
        yield f"foreign/{position}.skops", content


def _add(archive: zipfile.ZipFile, name: str, content: bytes) -> None:
    # With no date, equal models give equal files.
    archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED, compresslevel=1)


def _read(file: IO[bytes], expected: type[Stored], trusted: list[Any]) -> Stored:
    with zipfile.ZipFile(file) as archive:
        require_unpacked_size(sum(entry.file_size for entry in archive.infolist()), "it")
        manifest = json.loads(archive.read(_MANIFEST))
        if manifest["format"] > FORMAT:
            raise _Newer(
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
        unpacker = ModelUnpacker(arrays, list(numbered("foreign", "skops")), trusted)
        fit = unpacker.unpack(upgrade(json.loads(content(_STATE)), arrays, manifest["format"]))
    if not isinstance(fit, expected):
        raise CircumflexError("it holds no trained model")
    return fit

"""Writing files so that a kill or a full disk never damages what was there."""

import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from circumflex.core.errors import CircumflexError
from circumflex.core.limits import MAX_UNPACKED_BYTES

PathLike = str | os.PathLike[str]


def check_output(path: PathLike, inputs: Iterable[PathLike] = ()) -> None:
    """Refuse now a path that could not be written later, or that is one of the `inputs`."""
    target = Path(path)
    with _explained(target):
        for source in map(Path, inputs):
            if target.exists() and source.exists() and target.samefile(source):
                raise CircumflexError(f"'{target}' is also an input. Choose another output path.")
        probe = _beside(target)
        probe.touch()
        probe.unlink()


@contextmanager
def replacing(path: PathLike) -> Iterator[IO[bytes]]:
    """A file to write to, which takes the place of `path` only once it is whole."""
    target = Path(path)
    with _explained(target):
        draft = _beside(target)
        try:
            with draft.open("wb") as file:
                if target.exists():
                    draft.chmod(target.stat().st_mode)
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target.resolve())
        finally:
            draft.unlink(missing_ok=True)


def require_unpacked_size(n_bytes: int, subject: str, mend: str = "") -> None:
    if n_bytes > MAX_UNPACKED_BYTES:
        limit = f"{MAX_UNPACKED_BYTES / 1e9:g} GB"
        raise CircumflexError(
            f"{subject} unpacks to more than the limit of {limit}. {mend}".strip()
        )


def _beside(target: Path) -> Path:
    if target.exists() and not target.is_file():
        kind = "a folder" if target.is_dir() else "not an ordinary file"
        raise CircumflexError(f"Cannot write '{target}': it is {kind}. Give a file's name.")
    if not target.parent.is_dir():
        raise CircumflexError(
            f"Cannot write '{target}': there is no folder '{target.parent}'. Create it first."
        )
    if target.exists() and not os.access(target, os.W_OK):
        raise CircumflexError(f"Cannot write '{target}': it is read-only. Choose another path.")
    return target.resolve().with_name(f".{uuid.uuid4().hex}.part")


@contextmanager
def _explained(target: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CircumflexError(
            f"Cannot write '{target}': {error.strerror or error}. Nothing there was changed."
        ) from error

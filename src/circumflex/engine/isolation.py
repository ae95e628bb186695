"""The process-wide settings under which fits run, whichever thread runs them."""

from __future__ import annotations

import functools
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

from threadpoolctl import ThreadpoolController

from circumflex.core.running import offer_note

_lock = threading.Lock()
_users = 0
_undo = ExitStack()


def library_settings() -> dict[str, Any]:
    """scikit-learn's configuration, which belongs to the calling thread and must be carried."""
    sklearn = sys.modules.get("sklearn")
    return {} if sklearn is None else dict(sklearn.get_config())


@contextmanager
def isolated(settings: dict[str, Any] | None = None) -> Iterator[None]:
    """Turn libraries' warnings into notes, and keep their thread pools to one thread.

    One thread each avoids crowding the cores, and keeps sums equal whatever `n_jobs` is.
    """
    global _users
    pools = _thread_pools(len(sys.modules))
    with _lock:
        if not _users:
            _undo.enter_context(_warnings_as_notes())
            _undo.enter_context(pools.select(user_api="blas").limit(limits=1))
        _users += 1
    try:
        with own_settings(settings):
            yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _undo.close()


@contextmanager
def own_settings(settings: dict[str, Any] | None) -> Iterator[None]:
    """The part of `isolated` that belongs to one thread: OpenMP's limit, and the `settings`.

    A run's threads take only this. Nobody waits for them, so one that undid the process-wide part
    would do so later, in the middle of the user's own code.
    """
    openmp = _thread_pools(len(sys.modules)).select(user_api="openmp")
    with openmp.limit(limits=1), _configured(settings):
        yield


def _configured(settings: dict[str, Any] | None) -> Any:
    if not settings:
        return nullcontext()
    import sklearn

    return sklearn.config_context(**settings)


@functools.lru_cache(maxsize=1)
def _thread_pools(n_modules: int) -> Any:
    """Finding the pools takes milliseconds, so look again only after an import."""
    return ThreadpoolController()


@contextmanager
def _warnings_as_notes() -> Iterator[None]:
    show_as_usual = warnings.showwarning

    def show(message: Any, category: Any, *where: Any, **more: Any) -> None:
        first_paragraph = str(message).strip().partition("\n\n")[0]
        if not offer_note(" ".join(first_paragraph.split())):
            show_as_usual(message, category, *where, **more)

    with warnings.catch_warnings():
        for category in (UserWarning, RuntimeWarning, FutureWarning):
            warnings.simplefilter("always", category)
        warnings.showwarning = show
        yield

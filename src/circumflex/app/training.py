"""Running a job in another process, so that the page stays alive while it trains."""

from __future__ import annotations

import multiprocessing
import os
import shutil
import signal
import threading
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Literal

from circumflex.app.job import Job, TemporaryFile
from circumflex.core.errors import CircumflexError
from circumflex.core.notes import cause_of
from circumflex.engine.runner import Watcher

Status = Literal["running", "stopping", "finished", "stopped", "refused"]

_DIED = (
    "Training ended without a result, most likely for lack of memory. Leave out some columns, or "
    "use fewer rows."
)


class Run:
    """A job under way. `when_saved` is called in another thread, once the model is in its `file`.

    It is "stopped" if that came before any model was ready.
    """

    def __init__(self, job: Job, folder: Path, when_saved: Callable[[Run], None]) -> None:
        self.job, self.file = job, TemporaryFile(folder)
        self.status: Status = "running"
        self.leaderboard: list[dict[str, Any]] = []
        self.refusal = ""
        self._started = time.monotonic()
        self._ended: float | None = None
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_train, args=(job, self.file.path, theirs))
        self._process.start()
        theirs.close()
        threading.Thread(target=self._follow, args=(when_saved,), daemon=True).start()

    @property
    def is_active(self) -> bool:
        return self.status in ("running", "stopping")

    @property
    def seconds(self) -> float:
        return (self._ended or time.monotonic()) - self._started

    def stop(self) -> None:
        """The best so far is still finished and saved."""
        if self.status != "running":
            return
        if self.leaderboard:
            self.status = "stopping"
            with suppress(OSError):
                self._pipe.send("stop")
        else:
            self.end("stopped")

    def end(self, status: Status, refusal: str = "") -> None:
        """Only the first call counts."""
        if self.is_active:
            self.refusal, self._ended, self.status = refusal, time.monotonic(), status
            self._process.kill()
            self._process.join()

    def as_done(self) -> Job:
        """The job that gives this run's model without being stopped, where there is one."""
        if "n_candidates" not in self.job.keywords or self.status != "stopping":
            return self.job
        return replace(
            self.job, keywords=self.job.keywords | {"n_candidates": len(self.leaderboard)}
        )

    def _follow(self, when_saved: Callable[[Run], None]) -> None:
        kind, content = "refused", _DIED
        with suppress(EOFError, OSError):
            while (message := self._pipe.recv())[0] == "leaderboard":
                self.leaderboard = message[1]
            kind, content = message
        if kind == "saved":
            when_saved(self)
        else:
            self.end("refused", content)


def _train(job: Job, path: Path, pipe: Connection) -> None:
    # Ctrl-C in the terminal is for the app, which then ends this process.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # The model's notes have what its user should know.
    warnings.simplefilter("ignore")
    stop = threading.Event()

    def listen() -> None:
        with suppress(EOFError, OSError):
            while pipe.recv():
                stop.set()
        # The app was killed, and could not remove the uploads.
        shutil.rmtree(path.parent, ignore_errors=True)
        os._exit(1)

    threading.Thread(target=listen, daemon=True).start()
    try:
        fit = job.run(Watcher(lambda rows: pipe.send(("leaderboard", rows)), stop.is_set))
        fit.save(path, slim=False)
    except MemoryError:
        pipe.send(("refused", _DIED))
    except Exception as error:
        cause = cause_of(error)
        pipe.send(
            ("refused", cause if isinstance(error, CircumflexError) else f"It failed. {cause}")
        )
    else:
        pipe.send(("saved", ""))

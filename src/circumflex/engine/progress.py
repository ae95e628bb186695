"""The progress bar."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress_bar(label: str, wanted: bool | None) -> Iterator[Callable[[int, int], None]]:
    """Gives a function of the jobs done and planned. It shows in a terminal or notebook."""
    in_notebook = "ipykernel" in sys.modules
    if wanted is None:
        wanted = in_notebook or (sys.stderr is not None and sys.stderr.isatty())
    if not wanted:
        yield lambda done, total: None
        return

    from rich import console, progress

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
    )
    # rich's own notebook display needs ipywidgets; notebooks redraw a plain line just as well.
    screen = console.Console(stderr=True, force_jupyter=False, force_terminal=in_notebook or None)
    transient = screen.is_terminal and not in_notebook
    with progress.Progress(
        *columns, console=screen, transient=transient, redirect_stdout=False
    ) as bar:
        task = bar.add_task(label, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)

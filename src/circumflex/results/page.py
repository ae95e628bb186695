"""What `report()` returns when it is given no path."""

from __future__ import annotations

import html
from dataclasses import dataclass

from circumflex.core.files import PathLike, replacing


@dataclass(frozen=True, repr=False)
class Page:
    """A report. `html` is the whole page, which has no scripts, and a notebook shows it inline.

    >>> import circumflex as cx
    >>> page = cx.train("mpg ~ wt", cx.load_dataset("mtcars"), method="lm").report()
    >>> page.title, page.html[:15]
    ('A model that predicts mpg', '<!doctype html>')
    """

    title: str
    html: str

    def save(self, path: PathLike) -> None:
        """Write it as one HTML file, which works offline."""
        with replacing(path) as file:
            file.write(self.html.encode())

    def __repr__(self) -> str:
        return f"<Report: {self.title}. See .html, or .save(path)>"

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles and the notebook's apart.
        return (
            f'<iframe sandbox title="{html.escape(self.title)}" srcdoc="{html.escape(self.html)}" '
            'style="width: 100%; height: 720px; border: 0; resize: vertical"></iframe>'
        )

"""A run of `auto` on a file. The app, its script and its command all come from this one value."""

from __future__ import annotations

import os
import shlex
import uuid
import weakref
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

import circumflex
from circumflex.results.trained import TrainedModel

#: A threshold, as `with_threshold` and `--threshold` both take it.
Rule = float | str | None

MODEL_FILE, REPORT_FILE = "model.cx", "report.html"
_OPTIONS = {"n_candidates": "--candidates", "horizon": "--forecast"}
_FLAGS = {
    ("header", False): "--no-header",
    ("day_first", True): "--day-first",
    ("day_first", False): "--month-first",
}


class TemporaryFile:
    """A path in the app's folder. Its file goes once nothing refers to this."""

    def __init__(self, folder: Path, suffix: str = "") -> None:
        self.path = folder / f"{uuid.uuid4().hex}{suffix}"
        weakref.finalize(self, self.path.unlink, missing_ok=True)


@dataclass(frozen=True)
class Upload:
    """A file under the user's own `name`, with the `options` to read it by.

    Without a `file`, it is the bundled table of that name.
    """

    name: str
    file: TemporaryFile | None = None
    options: dict[str, Any] = field(default_factory=dict)

    def read(self) -> pd.DataFrame:
        if self.file is None:
            return circumflex.load_dataset(self.name)
        return circumflex.read_table(self.file.path, **self.options)


@dataclass(frozen=True)
class Job:
    upload: Upload
    formula: str
    keywords: dict[str, Any]

    def run(self, watcher: circumflex.Watcher) -> TrainedModel:
        table = self.upload.read()
        return circumflex.auto(
            self.formula, table, **self.keywords, progress=False, watcher=watcher
        )

    def script(self, rule: Rule) -> str:
        upload = self.upload
        reading = _call("table = cx.load_dataset", [repr(upload.name)], {})
        if upload.file is not None:
            reading = _call("table = cx.read_table", [repr(self._path)], upload.options)
        remark = "This gives the same model each time."
        if "time_limit" in self.keywords:
            remark = "A run by time tries as many models as fit in, so its result varies a little."
        lines = [
            f"# Run this in the folder that has the table.\n# {remark}",
            "import circumflex as cx\n",
            reading,
            _call("fit = cx.auto", [repr(self.formula), "table"], self.keywords),
            *([] if rule is None else [f"fit = fit.with_threshold({rule!r})"]),
            "print(fit)",
            f"fit.save({MODEL_FILE!r})",
            f"fit.report({REPORT_FILE!r})\n",
        ]
        return "\n".join(lines)

    def command(self, rule: Rule) -> str:
        """For this machine's own shell."""
        source = f"dataset:{self.upload.name}" if self.upload.file is None else self._path
        outputs = {"threshold": rule, "save": MODEL_FILE, "report": REPORT_FILE}
        given = {**self.upload.options, "formula": self.formula, **self.keywords, **outputs}
        words = ["circumflex", "auto", source]
        for name, value in given.items():
            words += [] if value is None else _option(name, value)
        return _for_powershell(words) if os.name == "nt" else shlex.join(words)

    @property
    def _path(self) -> str:
        """These starts would mean an option, standard input, a home folder or a bundled table."""
        name = self.upload.name
        return f"./{name}" if name.startswith(("-", "~", "dataset:")) else name


def _call(function: str, arguments: list[str], keywords: dict[str, Any]) -> str:
    parts = [*arguments, *(f"{name}={value!r}" for name, value in keywords.items())]
    if len(line := f"{function}({', '.join(parts)})") <= 88:
        return line
    return "\n".join([f"{function}(", *(f"    {part}," for part in parts), ")"])


def _option(name: str, value: Any) -> list[str]:
    if isinstance(value, bool):
        return [_FLAGS[name, value]] if (name, value) in _FLAGS else []
    option = _OPTIONS.get(name, f"--{name.replace('_', '-')}")
    if name == "levels":
        value = ",".join(map(_in_a_list, value))
    values = value if isinstance(value, list) else [value]
    return [word for each in values for word in (option, str(each))]


def _in_a_list(label: str) -> str:
    return '"{}"'.format(label.replace('"', '""')) if {",", '"'} & set(label) else label


def _for_powershell(words: list[str]) -> str:
    """Within single quotes it expands nothing. It takes curly ones for quotes too."""
    doubled = {ord(mark): 2 * mark for mark in "'\u2018\u2019\u201a\u201b"}
    return " ".join([words[0], *(f"'{word.translate(doubled)}'" for word in words[1:])])

"""The manual's examples run, and its generated parts are current."""

import re
import shlex
import sys
import types

import pytest

import circumflex as cx
from circumflex.core import limits
from tests.support import ROOT
from tools import methods

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
DECIMAL = re.compile(r"-?\d+\.\d+")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_the_examples_run_and_print_what_the_page_shows(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    if "import onnxruntime" in page.read_text():
        pytest.importorskip("onnxruntime")
    # A module of its own, so that a model can be saved with a class that the page defines.
    monkeypatch.setitem(sys.modules, "example", module := types.ModuleType("example"))
    exec(compile("\n".join(blocks(page, "python")), page.name, "exec"), vars(module))
    printed = capsys.readouterr().out
    for shown in blocks(page, "text"):
        assert is_among(shown, printed), f"The page shows:\n{shown}\nIt printed:\n{printed}"


def is_among(shown, printed):
    """Whether `printed` has the words of `shown`, with its decimals but for their last digits."""
    shown, printed = (" ".join(without_times(text).split()) for text in (shown, printed))
    figures = DECIMAL.findall(shown)
    pattern = f"({DECIMAL.pattern})".join(map(re.escape, DECIMAL.split(shown)))
    return any(all(map(agree, figures, found.groups())) for found in re.finditer(pattern, printed))


def agree(shown, printed):
    """Processors round differently, which may move the last digit, or a thousandth of the whole."""
    last_digit = 10.0 ** -len(shown.partition(".")[2])
    return float(printed) == pytest.approx(float(shown), rel=1e-3, abs=1.5 * last_digit)


def without_times(text):
    """Times differ between runs: those followed by their unit, and a table's column of seconds."""
    lines, column_end = [], None
    for line in re.sub(r"\d+\.\d+ (s|seconds)\b", "TIME", text).splitlines():
        if heading := re.search(r"  seconds(?=  |$)", line):
            column_end = heading.end()
        elif column_end and line.strip():
            line = re.sub(r"\d+\.\d+$", "TIME", line[:column_end]) + line[column_end:]
        else:
            column_end = None
        lines.append(line)
    return "\n".join(lines)


def test_a_figure_that_has_moved_is_noticed_and_a_time_is_not():
    shown = "model     ROC  seconds\nknn    0.8629     6.17\n\nBest: 0.86."
    assert is_among(shown, shown.replace("6.17", "0.20").replace("0.8629", "0.8630"))
    assert not is_among(shown, shown.replace("0.8629", "0.8729"))
    assert not is_among(shown, shown.replace("0.86.", "0.96."))


def test_the_commands_in_the_manual_run(shell, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cx.load_dataset("oj").assign(id=range(1070)).to_csv("new.csv", index=False)
    cx.load_dataset("oj").to_csv("sales.csv", index=False)
    commands = "".join(blocks(ROOT / "docs" / "command-line.md", "sh")).replace("\\\n", "")
    for command in commands.splitlines():
        status, _, errors = shell(*shlex.split(command, comments=True)[1:])
        assert status == 0, errors


def test_the_page_of_methods_is_current():
    assert methods.PAGE.read_text() == methods.page(), "Run: make manual"


def test_the_page_of_limits_has_each_one():
    page = (ROOT / "docs" / "limits.md").read_text()
    for name in (name for name in vars(limits) if name.startswith("MAX_")):
        assert f"{getattr(limits, name):,}" in page, name


@pytest.mark.parametrize("name", [name for name in cx.__all__ if name != "testing"])
def test_each_public_name_is_in_the_reference_with_an_example(name):
    found = getattr(cx, name)
    assert f"::: {found.__module__}.{name}\n" in (ROOT / "docs" / "reference.md").read_text()
    assert ">>>" in found.__doc__ or name == "CircumflexWarning"

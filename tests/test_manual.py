"""The manual's examples run, and its generated parts are current."""

import re
import shlex

import pytest

import circumflex as cx
from circumflex.core import limits
from tests.support import ROOT
from tools import methods

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_the_examples_run_and_print_what_the_page_shows(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(compile("\n".join(blocks(page, "python")), page.name, "exec"), {"__name__": "example"})
    printed = without_figures(capsys.readouterr().out)
    for shown in blocks(page, "text"):
        assert without_figures(shown) in printed


def without_figures(text):
    """Last digits differ between processors, and times between runs."""
    return " ".join(re.sub(r"-?\d+\.\d+", "#", text).split())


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

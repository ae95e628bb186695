import html
import re

import pytest

from circumflex.report import forecast_page, sections, validation


@pytest.fixture
def undrawn(monkeypatch):
    """Drawing is slow, and the tests in a browser cover it."""
    for module in (forecast_page, sections, validation):
        monkeypatch.setattr(module, "picture", lambda name, note, _: sections.Picture(name, note))


def text_of(markup):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", markup)).split())


@pytest.fixture
def said(undrawn):
    """A report's text."""
    return lambda fit, *new, **keywords: text_of(
        fit.report(None, *new, **keywords).html.partition("<body")[2]
    )


@pytest.fixture
def screen(undrawn):
    """The text of each part of a page's first screen, in order, and then that of the "rest"."""

    def parts(page):
        first, _, rest = page.partition("</div>\n</div>\n<h2>")
        _, *pieces = re.split(r'<div id="(\w+)"[^>]*>', first)
        found = dict(zip(pieces[::2], map(text_of, pieces[1::2]), strict=True))
        del found["overview"]
        return found | {"rest": text_of(rest)}

    return parts

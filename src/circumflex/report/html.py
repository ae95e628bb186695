"""Filling in the templates. Every value is escaped, so that users' text stays text."""

from __future__ import annotations

import functools
from typing import Any

import jinja2

import circumflex
from circumflex.core.errors import worded
from circumflex.core.files import PathLike, replacing
from circumflex.report.summary import summarise, summarise_comparison
from circumflex.results.comparison import Comparison
from circumflex.results.trained import TrainedModel


def model_fragment(fit: TrainedModel) -> str:
    return render("fragment.html", summary=summarise(fit))


def comparison_fragment(comparison: Comparison) -> str:
    return render("fragment.html", summary=summarise_comparison(comparison))


def render(template: str, **context: Any) -> str:
    return _environment().get_template(template).render(version=circumflex.__version__, **context)


def write_page(path: PathLike, template: str, **context: Any) -> None:
    page = render(template, **context)
    with replacing(path) as file:
        file.write(page.encode(errors="replace"))


@functools.cache
def _environment() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("circumflex.report"),
        autoescape=True,
        finalize=lambda value: worded(value) if type(value) is str else value,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )

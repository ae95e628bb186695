"""HTML for a notebook."""

from __future__ import annotations

from circumflex.report.comparison_summary import summarise_comparison
from circumflex.report.html import render
from circumflex.report.summary import summarise
from circumflex.results.comparison import Comparison
from circumflex.results.trained import TrainedModel


def model_fragment(fit: TrainedModel) -> str:
    return render("fragment.html", summary=summarise(fit))


def comparison_fragment(comparison: Comparison) -> str:
    return render("fragment.html", summary=summarise_comparison(comparison))

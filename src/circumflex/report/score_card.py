"""A score card's printout."""

from __future__ import annotations

import math

from circumflex.core.errors import either, keyword, listing
from circumflex.core.layout import grid, paragraphs, rounded, share, short, wrapped
from circumflex.results.score_card import ScoreCard

_MOST_ABREAST, _LINES = 4, 10


def score_card_text(card: ScoreCard) -> str:
    return paragraphs(
        wrapped([f"Score card for {card.outcome}. Add up one line's points for each column."]),
        _points(card),
        wrapped(_on_missing_values(card)),
        _risks(card),
        wrapped(_costs(card)),
    )


def _points(card: ScoreCard) -> str:
    table = card.points
    names = table["column"].map(short).mask(table["column"].duplicated(), "")
    width = max(map(len, names))
    lines = [
        f"{n:{width}}  {short(value, 40)}" for n, value in zip(names, table["value"], strict=True)
    ]
    return grid([("", lines), ("Points", list(map(str, table["points"])))])


def _on_missing_values(card: ScoreCard) -> list[str]:
    if not card.estimated:
        return []
    return [
        f"For a missing value of {listing(card.estimated, 30)}, work out its estimate from "
        f"{either('equation()', 'the equation command')}, and take the points of that."
    ]


def _risks(card: ScoreCard) -> str:
    """A long table with one column of risks is folded."""
    totals = list(map(str, card.risks.index))
    risks = [(name, [_spelled(card, v) for v in each]) for name, each in card.risks.items()]
    if len(risks) > 1:
        return grid([("Total", totals), *risks])
    n_lines = math.ceil(len(totals) / min(math.ceil(len(totals) / _LINES), _MOST_ABREAST))
    blank, (name, cells) = [""] * n_lines, risks[0]
    columns, what = [], "Risk" if card.gives_probabilities else "Value"
    for first in range(0, len(totals), n_lines):
        for heading, each in (("   Total" if first else "Total", totals), (what, cells)):
            columns.append((heading, [*each[first:], *blank][:n_lines]))
    return f"{name}\n{grid(columns)}"


def _spelled(card: ScoreCard, value: float) -> str:
    if not card.gives_probabilities:
        return rounded(value)
    return "<0.1%" if value < 0.0005 else ">99.9%" if value >= 0.9995 else f"{value:.1%}"


def _costs(card: ScoreCard) -> list[str]:
    median, high, largest = (
        f"{100 * each:.1f}" if card.gives_probabilities else rounded(each) for each in card.changes
    )
    what, unit = ("risk", " percentage points") if card.gives_probabilities else ("prediction", "")
    lines = [
        f"A point is {card.unit:g} of the linear predictor. What the bands and the rounding cost, "
        f"on {card.rows}:",
        f"The card's {what} is within {median}{unit} of the model's for half of them, within "
        f"{high} for 95%, and within {largest} for all.",
    ]
    for name, (model, own) in card.scores.iterrows():
        lines.append(f"The {name} is {share(own)} by the card, and {share(model)} by the model.")
    if "expected AUC" in card.scores.index:
        lines.append(
            "That is if outcomes followed the model's risks. For a measured one, give rows that "
            f"have the outcome, {either('in new=', 'as DATA')}."
        )
    elif len(card.scores) and card.is_apparent:
        lines.append(f"The model's own rows flatter both. Give others in {keyword('new')}.")
    return lines

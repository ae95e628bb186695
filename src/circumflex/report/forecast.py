"""What a printout and a report say of a forecast. Both set it beside the seasonal naive one."""

from __future__ import annotations

from circumflex.core.errors import count
from circumflex.core.layout import score
from circumflex.metrics.metric import Metric
from circumflex.outcomes.series import Series

#: Errors that differ by less than this share are called alike.
_ALIKE = 0.005


def naive_forecast(outcome: Series) -> str:
    last = count(outcome.season, outcome.calendar.noun)
    if outcome.season == 1:
        return f"the naive forecast, which repeats the last {outcome.calendar.noun}"
    return f"the seasonal naive forecast, which repeats the last {last}"


def against_naive(metric: Metric, own: float, naive: float, outcome: Series) -> str:
    """How a model's first score stands to the seasonal naive forecast's."""
    rival = naive_forecast(outcome)
    if metric.maximize or not naive > 0:
        return f"This model's {metric.name} is {score(own)}, against {score(naive)} for {rival}."
    change = own / naive - 1
    if abs(change) < _ALIKE:
        return f"This model errs as much as {rival}."
    if change >= 1:
        return f"This model errs {own / naive:.3g} times as much as {rival}."
    return f"This model errs {abs(change):.0%} {'less' if change < 0 else 'more'} than {rival}."

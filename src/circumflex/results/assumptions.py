"""What `check_assumptions` returns, and the caution for a model that clearly breaks one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from circumflex.analysis import assumptions
from circumflex.analysis.assumptions import GLOBAL, HAZARDS, Finding, Residuals
from circumflex.core.dataset import Column, Dataset
from circumflex.core.display import render
from circumflex.core.errors import CircumflexError, either, listing
from circumflex.core.layout import p_value
from circumflex.core.notes import Note
from circumflex.core.step import affine_map
from circumflex.formula.design import Design
from circumflex.formula.expression import quoted
from circumflex.learners.linear.cox import HazardRegression
from circumflex.learners.linear.likelihood import LikelihoodModel
from circumflex.learners.linear.ordinal import OrdinalClassifier
from circumflex.methods.selection import SelectedModel
from circumflex.results.coefficients import inner_model
from circumflex.results.record import Record

#: The chance that a model which keeps its assumption is told that it does not.
_FALSE_ALARMS = 0.005
#: Past so many columns, tests cost more than a fit, and few terms have the rows for one.
_MOST_COLUMNS = 200


@dataclass(frozen=True, eq=False, repr=False)
class Assumptions:
    """Tests of what a regression assumes. A small `p` speaks against the assumption.

    Attributes:
        table: `test`, `term`, `statistic`, `df`, `df2` and `p`. The statistic is a chi-squared
            where `df2` is infinite, and otherwise an F. The term `GLOBAL` is all of them together.
        advice: What to do about each clear failure, in sentences.
        residuals: What `plot` draws.
    """

    table: pd.DataFrame
    advice: list[str]
    residuals: list[Residuals]

    def plot(self, *, ax: Any = None) -> Any:
        """A panel of residuals for each test, or for the 12 with the least p-values."""
        return render("assumptions_plot", self, ax)

    def __repr__(self) -> str:
        return str(render("assumptions_text", self))


def require_testable(record: Record) -> LikelihoodModel:
    record.shipped.refuse_forecast("A check of assumptions")
    model = inner_model(record.predictor.model)
    if not isinstance(model, LikelihoodModel):
        raise CircumflexError(
            f"The method '{record.shipped.method}' has no tests of its assumptions. 'lm', 'glm', "
            "'polr', 'coxph', 'fineGray' and 'survreg' have."
        )
    if len(model.coef_) > _MOST_COLUMNS:
        raise CircumflexError(
            f"Assumptions are checked for at most {_MOST_COLUMNS} coefficients, and this model has "
            f"{len(model.coef_):,}. Fit fewer terms."
        )
    return model


def check_assumptions(record: Record) -> Assumptions:
    model = require_testable(record)
    if record.history is None:
        raise CircumflexError(
            "A check of assumptions needs the training rows, and this model was saved without "
            f"them. Give the table, {either('as in check_assumptions(data)', 'as DATA')}."
        )
    tables = _tables(record)
    proportional = assumptions.proportionality(model, tables)
    linear = [*assumptions.linearity(model, tables), *_of_curves(record, model)]
    findings = [*proportional, *linear]
    cells = [
        (f.test, f.term, f.result.statistic, f.result.df, f.result.df_residual, f.result.p)
        for f in findings
    ]
    return Assumptions(
        pd.DataFrame(cells, columns=["test", "term", "statistic", "df", "df2", "p"]),
        [*_on_proportions(proportional, record, model.columns_), *_on_lines(linear)],
        list(assumptions.residuals(model, tables[0])),
    )


def cautions(record: Record) -> list[Note]:
    """For the printout of a Cox or an ordered model."""
    model = inner_model(record.predictor.model)
    if not isinstance(model, HazardRegression | OrdinalClassifier):
        return []
    if model.trouble_ or len(model.coef_) > _MOST_COLUMNS:
        return []
    findings = assumptions.proportionality(model, _tables(record))
    check = either("check_assumptions()", "The assumptions command")
    terms = listing([each.term for each in _clear_failures(findings)], 4)
    how = "over time" if isinstance(model, HazardRegression) else "from class to class"
    doubt = (
        f"The effect of {terms} changes {how}, and the model takes it to stay the same, so some of "
        "its predictions are off."
    )
    return [
        Note("data", f"{each} {check} shows more.", doubt=doubt)
        for each in _on_proportions(findings, record, model.columns_)
    ]


def _tables(record: Record) -> list[Dataset]:
    model, tables = record.predictor.model, record.training_tables()
    if isinstance(model, SelectedModel):
        tables = [table.select(model.positions) for table in tables]
    # Copies that sampling made are no evidence.
    return [table.distinct()[0].dense() for table in tables]


def _of_curves(record: Record, model: LikelihoodModel) -> list[Finding]:
    steps = record.predictor.steps
    factors, shifts = affine_map(steps, model.columns_)
    if np.isnan(factors).any():
        return []
    equation = model.equations()[0].unscaled(-shifts / factors, 1 / factors)
    designs = (step for step in steps if isinstance(step, Design))
    return [each for design in designs for each in assumptions.nonlinearity(equation, design)]


def _clear_failures(findings: Sequence[Finding]) -> list[Finding]:
    """With Bonferroni's allowance for the number of tests."""
    each = [f for f in findings if f.term != GLOBAL and not f.fitted_curve]
    failures = (f for f in each if f.result.p * len(each) < _FALSE_ALARMS)
    return sorted(failures, key=lambda finding: finding.result.p)


def _named(failures: list[Finding]) -> str:
    least, terms = p_value(failures[0].result.p, 2), listing([each.term for each in failures], 4)
    which = "p" if len(failures) == 1 else "the least p"
    return f"{terms} ({which} {'' if '<' in least else '= '}{least})"


def _on_proportions(
    findings: list[Finding], record: Record, columns: Sequence[Column]
) -> list[str]:
    if not (failures := _clear_failures(findings)):
        return []
    if failures[0].test != HAZARDS:
        return [
            f"The odds are not proportional in {_named(failures)}: the effect differs from one cut "
            "between the classes to another. 'multinom' and 'ranger' do not assume that."
        ]
    source = next(c.sources[0] for c in columns if (c.term or c.name) == failures[0].term)
    name = quoted(source)
    return [
        f"The hazards are not proportional in {_named(failures)}: the ratio changes with time, so "
        f"early and late risks are off. {_stratifying(record, source, name)}"
    ]


def _stratifying(record: Record, source: str, name: str) -> str:
    data = record.kept_history().data
    values = data.cells([data.names.index(source)])[:, 0]
    values = values[~np.isnan(values)]
    if data.columns[data.names.index(source)].is_category or len(np.unique(values)) < 7:
        return f"Write strata({name}) in its place."
    cuts = np.unique([float(f"{each:.2g}") for each in np.quantile(values, [1 / 3, 2 / 3])])
    return f"Add strata(cut({name}, c(-Inf, {', '.join(f'{cut:g}' for cut in cuts)}, Inf)))."


def _on_lines(findings: list[Finding]) -> list[str]:
    if not (failures := _clear_failures(findings)):
        return []
    term = failures[0].term
    written = term if term.endswith(")") else quoted(term)
    return [
        f"A straight line does not fit {_named(failures)}. Write a spline, as in rcs({written}, 4)."
    ]

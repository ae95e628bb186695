"""`monotone=`: whether the outcome, the formula and the steps can keep it, and how."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from circumflex.core.dataset import Column
from circumflex.core.errors import CircumflexError, either, keyword, listing, unknown
from circumflex.core.method import REGRESSION
from circumflex.engine.history import Unsuited
from circumflex.formula.direction import Directions
from circumflex.formula.expression import quoted
from circumflex.formula.variables import Variable
from circumflex.intake.schema import Schema
from circumflex.intake.training_data import TrainingData
from circumflex.pipeline.monotone import Monotone
from circumflex.preprocess.base import ColumnStep
from circumflex.preprocess.categories import TargetEncoding
from circumflex.preprocess.imputers import Imputer

_KEYWORD = keyword("monotone")


def read_rules(given: Any, schema: Schema) -> dict[str, int]:
    """The direction for each column that has one, which is 1 or -1."""
    if given is None:
        return {}
    example = either("monotone={'debt': 1, 'income': -1}", "--monotone debt=1 --monotone income=-1")
    if not isinstance(given, Mapping):
        raise CircumflexError(f"Give each column its direction, as in {example}.")
    columns, rules = {column.name: column for column in schema.columns}, {}
    for key, direction in given.items():
        name = str(key)
        if isinstance(direction, bool) or np.ndim(direction) or direction not in (1, 0, -1):
            raise CircumflexError(
                f"The direction for '{name}' is 1, for a prediction that never falls, or -1, for "
                f"one that never rises, and not {direction!r}. For example: {example}."
            )
        if name not in columns and name in schema.table_names:
            raise Unsuited(f"'{name}' is no predictor. Make it one, or take it out of {_KEYWORD}.")
        if name not in columns:
            raise unknown("predictor", name, columns, f"in {_KEYWORD}")
        if not direction:
            continue
        if not columns[name].is_numeric:
            raise CircumflexError(
                f"{_KEYWORD} is for numbers, dates and true or false, and '{name}' is read as "
                "labels. Make it a column of numbers, or take it out."
            )
        rules[name] = int(direction)
    if rules:
        _check_outcome(schema)
    return rules


def monotone_step(
    rules: dict[str, int], training: TrainingData, steps: Sequence[ColumnStep]
) -> Monotone:
    """The step that tells the method each term's direction, or a refusal."""
    formula, columns = training.formula, training.data.columns
    on_sources = [step for step in steps if step.stage == "source"]
    on_terms = [step for step in steps if step.stage != "source"]
    recoding = [step for step in on_sources if step.is_foreign or isinstance(step, TargetEncoding)]
    indicators = {
        column.name
        for column in columns
        if column.kind in ("category", "boolean") and not any(s.covers(column) for s in recoding)
    }
    terms: dict[str, int] = {}
    for column in (each for each in columns if each.name in rules):
        name, directions = column.name, Directions(column.name, indicators)
        _check_steps(on_sources, column, name)
        for offset in formula.offsets:
            if directions.of_term([offset]) not in (0, rules[name]):
                raise Unsuited(
                    f"{offset.label} is added as it is, and may go against the direction for "
                    f"'{name}'. Make it an ordinary term, or take it out of {_KEYWORD}."
                )
        for term in formula.terms:
            if (direction := directions.of_term(term)) == 0:
                continue
            label = ":".join(variable.label for variable in term)
            if direction is None:
                raise _may_turn(label, name, _sources(term))
            if terms.setdefault(label, direction * rules[name]) != direction * rules[name]:
                raise Unsuited(
                    f"The directions in {_KEYWORD} pull {label} both ways. Give its columns as "
                    "terms of their own."
                )
            _check_steps(on_terms, Column(label, sources=_sources(term)), name)
    return Monotone(rules, terms)


def _check_outcome(schema: Schema) -> None:
    outcome, term = schema.outcome, schema.term
    if not outcome.is_among((*REGRESSION, "quantiles", "two classes")):
        if outcome.classes:
            one = f"I({quoted(term.sources[0])} == {outcome.classes[-1]!r})"
            mend = f"Train on one class against the rest, with the outcome {one},"
        else:
            mend = "Train on whether the event came by a fixed time, where that is known,"
        raise CircumflexError(
            f"{_KEYWORD} is for a number, its quantiles or two classes, and '{outcome.name}' is "
            f"{outcome.noun}. {mend} or leave {_KEYWORD} out."
        )
    if outcome.classes:
        return
    sizes = np.geomspace(1e-3, 1e2, 11)
    try:
        undone = term.invert(np.concatenate([-sizes[::-1], sizes]))
    except CircumflexError:
        # It is then only ever predicted on its own scale.
        return
    if (np.diff(undone[np.isfinite(undone)]) < 0).any():
        raise CircumflexError(
            f"{term.label} does not always rise with '{term.sources[0]}', so {_KEYWORD} could not "
            "hold on both scales. Predict the column itself, or its log() or sqrt()."
        )


def _check_steps(steps: Sequence[ColumnStep], column: Column, name: str) -> None:
    for step in steps:
        if not step.keeps_order_of(column):
            mend = either("Leave it out, or limit it to other columns.", "Leave it out.")
            if isinstance(step, Imputer):
                mend = "It fills other columns from that one. Use 'medianImpute', or leave it out."
            raise Unsuited(
                f"The step '{step.name}' does not keep the order of '{name}', as {_KEYWORD} needs. "
                f"{mend}"
            )


def _may_turn(label: str, name: str, sources: Sequence[str]) -> Unsuited:
    mend = f"Use '{name}' as it is, since trees find curves and interactions themselves."
    if others := [each for each in sources if each != name]:
        mend += (
            f" To multiply or divide it by {listing(others, 3)}, rule out a change of sign with "
            f"abs(), as in I({quoted(name)} / abs({quoted(others[0])}))."
        )
    return Unsuited(
        f"The term {label} may both rise and fall as '{name}' grows, so {_KEYWORD} could not hold. "
        f"{mend}"
    )


def _sources(term: Sequence[Variable]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for variable in term for name in variable.node.sources))

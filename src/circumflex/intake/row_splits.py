"""The resamples of the training rows, with groups and repeated rows kept whole."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from circumflex.core.arrays import Bools, Ints
from circumflex.core.dataset import Dataset
from circumflex.core.errors import count, keyword
from circumflex.core.notes import Note
from circumflex.resampling.control import TrainControl
from circumflex.resampling.copies import Repeats, count_copies, merge_units, spell_copies
from circumflex.resampling.schemes import make_resamples, named_after_groups, overlap_note
from circumflex.resampling.splits import Resamples
from circumflex.resampling.splitting import read_groups

_FOLDS_FOR_BAGS = 10

ChooseControl = Callable[[Dataset], TrainControl]


@dataclass(frozen=True)
class SplitRows:
    """The rows with what stays together marked, their resamples, and what to say about both."""

    data: Dataset
    control: TrainControl
    resamples: Resamples
    notes: list[Note]


def split_rows(
    control: TrainControl,
    data: Dataset,
    groups: pd.Series | None,
    repeats: Repeats,
    seed: int,
    kept: Bools | None,
    choose: ChooseControl | None = None,
) -> SplitRows:
    """Splits that the user gives are left alone, even where they part a row from its copies.

    `choose` gives a control for the rows, in place of `control`.
    """
    asked = control
    units = None if groups is None else read_groups(groups)
    given, notes = control.index is not None or control.splitter is not None, []
    data = replace(data, groups=units)
    if repeats.together is not None and not given:
        together = merge_units(units, repeats.together)
        assert together is not None
        n_joined = 0 if units is None else int(units.max() - together.max())
        notes = [Note.remark(_kept_together(repeats, n_joined))]
        if control.method == "oob" and units is None and data.time is None:
            control = TrainControl("cv", number=min(_FOLDS_FOR_BAGS, int(together.max()) + 1))
            reason = "since a bag that lacks a row may hold its copy"
            notes.append(Note.remark(f"The scores are cross-validated, not out of bag, {reason}."))
        clusters = units if repeats.copies is None else merge_units(units, repeats.copies)
        data = replace(data, groups=clusters, together=together)
    if choose is not None:
        asked = control = choose(data)
    unit = "distinct row" if groups is None else "group"
    resamples = make_resamples(control, data, data.time, seed, kept, unit)
    if groups is not None:
        resamples = named_after_groups(resamples, groups, data.outcome.strata(data.y))
    if repeats.together is not None and given and _parted(repeats.together, resamples):
        notes.append(
            Note.caution(
                f"{_spelled(repeats)}, and the resamples that you gave put some "
                "on both sides, which flatters the scores.",
                "Drop the copies, or name a resampling method such as 'cv'.",
            )
        )
    notes += map(Note.remark, overlap_note(control, resamples))
    return SplitRows(data, asked, resamples, notes)


def _kept_together(repeats: Repeats, n_groups_joined: int) -> str:
    joined = f", which joins {count(n_groups_joined, 'group')} to others" if n_groups_joined else ""
    subject = "Replicates" if repeats.copies is None else "Copies"
    return (
        f"{_spelled(repeats)}. {subject} stay on one side of each split{joined}. If they are "
        f"independent rows, give {keyword('groups', False)}."
    )


def _spelled(repeats: Repeats) -> str:
    n_copies = count_copies(repeats.copies)
    n_replicates = count_copies(repeats.together) - n_copies
    if not n_replicates:
        return spell_copies(n_copies)
    if not n_copies:
        return f"{n_replicates:,} rows have the predictors of another"
    return f"{spell_copies(n_copies)}, and {n_replicates:,} more differ only in the outcome"


def _parted(copies: Ints, resamples: Resamples) -> bool:
    return any(np.isin(copies[test], copies[train]).any() for train, test in resamples)

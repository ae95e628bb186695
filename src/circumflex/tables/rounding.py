"""Differences that are only rounding, which scaling would blow up."""

from __future__ import annotations

import numpy as np

from circumflex.core.arrays import Floats

_GLANCE = 51
_DOUBLE_ROUNDING = 256 * float(np.finfo(np.float64).eps)
_SINGLE_ROUNDING = 4 * float(np.finfo(np.float32).eps)
_LARGEST_RESIDUE, _BITS_OF_A_RESIDUE = 1e-9, 8


def level_rounding(x: Floats) -> None:
    """Where most of a column is one value but for rounding, make it exactly that, in place.

    The other cells are left alone, but a resample may lack them.
    """
    if not x.size:
        return
    glance = np.sort(x[:: -(-len(x) // _GLANCE)], axis=0)
    n_known = (~np.isnan(glance)).sum(axis=0)
    usual = glance[n_known // 2 * (n_known > 0), np.arange(x.shape[1])]
    with np.errstate(invalid="ignore", over="ignore"):
        glance -= usual
        close = np.abs(glance, out=glance) <= _SINGLE_ROUNDING * np.abs(usual) + _LARGEST_RESIDUE
        for position in np.flatnonzero(2 * close.sum(axis=0) >= n_known):
            _level(x[:, position])


def _level(column: Floats) -> None:
    known = column[np.isfinite(column)]
    if (known == np.round(known)).all():
        return
    # Where most values are equal, a sort is quicker than a partition.
    usual = np.sort(known)[len(known) // 2]
    if abs(usual) < _LARGEST_RESIDUE:
        # What is left of 0.1 + 0.2 - 0.3 has a few bits. A small measurement has them all.
        small = (np.abs(column) < _LARGEST_RESIDUE) & (column != 0)
        if (np.ldexp(np.frexp(column[small])[0], _BITS_OF_A_RESIDUE) % 1 == 0).all():
            column[small] = 0.0
            return
    single = bool((known == known.astype(np.float32)).all())
    near = np.abs(column - usual) <= abs(usual) * (_SINGLE_ROUNDING if single else _DOUBLE_ROUNDING)
    column[near] = usual

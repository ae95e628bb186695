"""The permutation tests of a conditional inference tree, in their quadratic form."""

import numpy as np

from circumflex.core.arrays import Floats, Ints
from circumflex.learners.compiled import kernel
from circumflex.learners.trees.frontier import COUNT, TARGET, WEIGHT, Frontier

_ROUNDING = 1e-13


def associations(frontier: Frontier, n_levels: Ints, n_classes: int) -> tuple[Floats, Floats]:
    """(nodes, columns) of chi-squared statistics, and of their degrees of freedom.

    Each statistic is (n - 1) times a squared correlation, or a sum of squared canonical ones.
    Rows count by their weights within it, and n counts those that have a value.
    """
    shape = len(frontier.starts) - 1, len(n_levels)
    statistics, freedom = np.zeros(shape), np.zeros(shape)
    values = np.empty(len(frontier.rows))
    for column, size in enumerate(n_levels.tolist()):
        np.take(frontier.x[:, column], frontier.rows, out=values)
        cells = np.zeros((max(size, 1), max(n_classes, 1), 6))
        found = _test(values, frontier.starts, frontier.amounts, size > 0, n_classes > 0, cells)
        statistics[:, column], freedom[:, column] = found
    return statistics, freedom


@kernel
def _test(
    values: Floats, starts: Ints, amounts: Floats, by_level: bool, by_class: bool, cells: Floats
) -> Floats:
    """`cells[level, class]` gathers the weight, and the sums of x, y, xx, yy and xy."""
    found = np.zeros((2, len(starts) - 1))
    level_sums, class_sums = np.empty((len(cells), 6)), np.empty((cells.shape[1], 6))
    total = np.empty(6)
    for node in range(len(starts) - 1):
        cells[:] = level_sums[:] = class_sums[:] = total[:] = 0.0
        n, origin = 0.0, np.nan
        for i in range(starts[node], starts[node + 1]):
            if np.isnan(values[i]):
                continue
            origin = values[i] if np.isnan(origin) else origin
            w, x, y = amounts[i, WEIGHT], values[i] - origin, amounts[i, TARGET]
            level, code = int(values[i]) if by_level else 0, int(y) if by_class else 0
            n += amounts[i, COUNT]
            for at, amount in enumerate((w, w * x, w * y, w * x * x, w * y * y, w * x * y)):
                cells[level, code, at] += amount
                level_sums[level, at] += amount
                class_sums[code, at] += amount
                total[at] += amount
        if n < 2:
            continue
        x_squares = total[3] - total[1] ** 2 / total[0]
        y_squares = total[4] - total[2] ** 2 / total[0]
        if x_squares <= _ROUNDING * total[3] or y_squares <= _ROUNDING * total[4]:
            continue
        y_between, n_present_levels = _between(level_sums, total, 2)
        x_between, n_present_classes = _between(class_sums, total, 1)
        if by_level and by_class:
            share = -1.0
            for level in range(len(cells)):
                for code in range(cells.shape[1]):
                    if cells[level, code, 0] > 0:
                        margins = level_sums[level, 0] * class_sums[code, 0]
                        share += cells[level, code, 0] ** 2 / margins
        elif by_level or by_class:
            share = y_between / y_squares if by_level else x_between / x_squares
        else:
            share = (total[5] - total[1] * total[2] / total[0]) ** 2 / (x_squares * y_squares)
        found[0, node] = (n - 1) * max(share, 0.0)
        found[1, node] = max(n_present_levels - 1, 1) * max(n_present_classes - 1, 1)
    return found


@kernel
def _between(groups: Floats, total: Floats, at: int) -> tuple[float, int]:
    """The sum of squares between the groups that have weight, and how many those are."""
    squares, n_groups = -(total[at] ** 2) / total[0], 0
    for group in range(len(groups)):
        if groups[group, 0] > 0:
            squares += groups[group, at] ** 2 / groups[group, 0]
            n_groups += 1
    return squares, n_groups

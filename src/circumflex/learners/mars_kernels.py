"""The inner loops of MARS.

Every vector here is already multiplied by the square root of the row weights. A column's rows
are visited from its largest value down: `order` lists them, and `falls[i]` is the fall in value
from place i - 1 to place i. A knot is a place in that order. The hinge at the column's
smallest value is the column itself, so the last knot of each column stands for the linear term.
"""

import numpy as np

from circumflex.core.arrays import Array, Floats, Ints
from circumflex.learners.compiled import kernel, kernel_with

# What is kept for each knot. The first two leave out what the model's terms explain.
HINGE_SQUARED, HINGE_BY_LINE, HINGE_VARIATION = 0, 1, 2
# A term with less than this share of its variation unexplained is rounding noise.
NEGLIGIBLE_SHARE = 1e-9
# A later candidate must win by this factor, so that rounding never decides a tie.
CLEAR_LEAD = 1 + 1e-9


@kernel
def place_knots(
    order: Array,
    falls: Floats,
    lowest: Ints,
    copies: Ints,
    parent: Floats,
    constant: Floats,
    first: int,
    last: int,
    min_span: int,
    starts: Ints,
    places: Array,
    sums: Floats,
) -> None:
    """Fill in the knots of each column under `parent`, and their sums before any term.

    Knots have `first`, `first + min_span` and so on up to `last` of the parent's rows above them.
    `lowest` is the first place of each column's smallest value, and `constant` has length one.
    """
    n_knots = 0
    for column in range(len(order)):
        starts[column] = n_knots
        rows_above, next_knot = 0, first
        mass = moment = squares = constant_mass = constant_moment = since_knot = 0.0
        for place in range(lowest[column] + 1):
            fall = falls[column, place]
            squares += fall * (2 * moment + fall * mass)
            moment += fall * mass
            constant_moment += fall * constant_mass
            since_knot += fall
            row = order[column, place]
            is_knot = place == lowest[column]
            if parent[row] != 0:
                rows_above += copies[row]
                if squares == 0:
                    # Rows tied for the largest value count as one.
                    next_knot = first + rows_above - 1
                while next_knot < rows_above and next_knot <= last:
                    next_knot += min_span
                    is_knot = is_knot or since_knot > 0
            if is_knot:
                places[n_knots] = place
                sums[n_knots, HINGE_SQUARED] = squares
                sums[n_knots, HINGE_BY_LINE] = moment
                sums[n_knots, HINGE_VARIATION] = squares - constant_moment**2
                n_knots += 1
                since_knot = 0.0
            mass += parent[row] ** 2
            constant_mass += parent[row] * constant[row]
        # The line is the hinge plus the knot's height over the smallest value.
        height, place = 0.0, lowest[column]
        for knot in range(n_knots - 1, starts[column] - 1, -1):
            while place > places[knot]:
                height += falls[column, place]
                place -= 1
            moment = sums[knot, HINGE_BY_LINE]
            sums[knot, HINGE_BY_LINE] = sums[knot, HINGE_SQUARED] + height * moment
    starts[len(order)] = n_knots


@kernel_with(inline="always")
def _hinge_products(vector: Floats, order: Array, falls: Floats, last: int, out: Floats) -> None:
    """The product of `vector` with the hinge at every place: Friedman's fast update."""
    total = product = 0.0
    for place in range(last + 1):
        product += falls[place] * total
        out[place] = product
        total += vector[np.uint32(order[place])]


@kernel
def best_knot(
    order: Array,
    falls: Floats,
    parent: Floats,
    taken: Ints,
    starts: Ints,
    places: Array,
    sums: Floats,
    new_directions: Floats,
    residuals: Floats,
    least_share: float,
) -> tuple[float, int, int, bool]:
    """The largest fall in the residual sum of squares that a child of `parent` can give.

    Takes `new_directions`, the orthonormal terms added since the last call, out of `sums`.
    Returns the fall, the column, the knot's place and whether the line is new to the model.
    """
    n_new, n_rows = len(new_directions), len(parent)
    vectors = np.empty((n_new + len(residuals), n_rows))
    for index in range(len(vectors)):
        source = new_directions[index] if index < n_new else residuals[index - n_new]
        for row in range(n_rows):
            vectors[index, row] = source[row] * parent[row]
    products, explained = np.empty(n_rows), np.empty(n_rows)
    best: tuple[float, int, int, bool] = (0.0, -1, 0, False)
    for column in range(len(order)):
        start, line = starts[column], starts[column + 1] - 1
        in_parent = False
        for other in taken:
            in_parent = in_parent or other == column
        if in_parent:
            continue
        for index in range(n_new):
            _hinge_products(vectors[index], order[column], falls[column], places[line], products)
            for knot in range(start, line + 1):
                product = products[places[knot]]
                sums[knot, HINGE_SQUARED] -= product * product
                sums[knot, HINGE_BY_LINE] -= product * products[places[line]]
        line_squared = sums[line, HINGE_SQUARED]
        line_is_new = line_squared > NEGLIGIBLE_SHARE * abs(sums[line, HINGE_VARIATION]) > 0
        per_line = 1 / line_squared if line_is_new else 0.0
        line_gain = 0.0
        for knot in range(start, line):
            explained[knot - start] = 0.0
        for index in range(n_new, len(vectors)):
            _hinge_products(vectors[index], order[column], falls[column], places[line], products)
            slope = products[places[line]] * per_line
            line_gain += slope * products[places[line]]
            for knot in range(start, line):
                product = products[places[knot]] - slope * sums[knot, HINGE_BY_LINE]
                explained[knot - start] += product * product
        if line_gain > best[0] * CLEAR_LEAD:
            best = (line_gain, column, int(places[line]), True)
        for knot in range(start, line):
            unexplained = sums[knot, HINGE_SQUARED] - sums[knot, HINGE_BY_LINE] ** 2 * per_line
            if unexplained > least_share * sums[knot, HINGE_VARIATION] > 0:
                gain = line_gain + explained[knot - start] / unexplained
                if gain > best[0] * CLEAR_LEAD:
                    best = (gain, column, int(places[knot]), line_is_new)
    return best


@kernel_with(fastmath={"reassoc", "contract"})
def _remove(vector: Floats, direction: Floats) -> float:
    """Take the part along the unit `direction` out of `vector`, and return its length."""
    along = 0.0
    for row in range(len(vector)):
        along += vector[row] * direction[row]
    for row in range(len(vector)):
        vector[row] -= along * direction[row]
    return along


@kernel_with(fastmath={"reassoc", "contract"})
def _squared_length(vector: Floats) -> float:
    total = 0.0
    for row in range(len(vector)):
        total += vector[row] * vector[row]
    return total


@kernel
def add_direction(
    term: Floats,
    index: int,
    directions: Floats,
    combinations: Floats,
    residuals: Floats,
    effects: Floats,
) -> bool:
    """Make `term` the orthonormal direction `index`, and take it out of `residuals`.

    `combinations[:, index]` gets the direction as a sum of terms, and `effects[index]` the
    responses' parts along it. False, with `residuals` untouched, if earlier terms span this one.
    """
    direction = directions[index]
    for row in range(len(term)):
        direction[row] = term[row]
    for other in range(index):
        combinations[other, index] = 0.0
    # One round of Gram-Schmidt leaves rounding errors that nearly parallel hinges magnify.
    for _ in range(2):
        for earlier in range(index):
            along = _remove(direction, directions[earlier])
            for other in range(earlier + 1):
                combinations[other, index] -= along * combinations[other, earlier]
    length = np.sqrt(_squared_length(direction))
    if not length > NEGLIGIBLE_SHARE * np.sqrt(_squared_length(term)):
        return False
    combinations[index, index] = 1.0
    for other in range(index + 1):
        combinations[other, index] /= length
    for row in range(len(term)):
        direction[row] /= length
    for response in range(len(residuals)):
        effects[index, response] = _remove(residuals[response], direction)
    return True


@kernel
def eliminate(
    combinations: Floats, effects: Floats, subsets: Array, losses: Floats, coefficients: Floats
) -> None:
    """Drop, one at a time, the term whose loss adds least to the residual sum of squares.

    Entry k of the last three arguments gets the best model of k + 1 terms that was seen, and
    `losses`, which starts as infinite, what it loses against the full model. With one response,
    the leading terms of each model are seen too, as in R. Overwrites `combinations` and `effects`.
    """
    n_terms, n_responses = effects.shape
    remaining = np.arange(n_terms)
    current, tails = np.empty((n_terms, n_responses)), np.zeros(n_terms)
    for direction in range(n_terms - 1, 0, -1):
        tails[direction - 1] = tails[direction] + _squared_length(effects[direction])
    for last in range(n_terms - 1, -1, -1):
        for direction in range(last + 1):
            for response in range(n_responses):
                current[direction, response] = 0.0
                for place in range(direction + 1):
                    share = combinations[remaining[place], direction]
                    current[place, response] += share * effects[direction, response]
            is_seen = n_responses == 1 or direction == last
            if is_seen and tails[direction] * CLEAR_LEAD < losses[direction]:
                losses[direction] = tails[direction]
                for term in range(n_terms):
                    subsets[direction, term] = False
                for place in range(direction + 1):
                    subsets[direction, remaining[place]] = True
                    for response in range(n_responses):
                        coefficients[direction, place, response] = current[place, response]
        weakest, least_loss = last, np.inf
        for place in range(1, last + 1):
            combination = combinations[remaining[place]]
            loss = _squared_length(current[place]) / _squared_length(combination[: last + 1])
            if loss < least_loss * CLEAR_LEAD:
                weakest, least_loss = place, loss
        _move_to_end(weakest, last, remaining, combinations, effects)
        for direction in range(last, weakest, -1):
            tails[direction - 1] = tails[direction] + _squared_length(effects[direction])


@kernel
def _move_to_end(place: int, last: int, terms: Ints, combinations: Floats, effects: Floats) -> None:
    """Rotate the directions until only the `last` involves the term at `place`."""
    moved = terms[place]
    for left in range(place, last):
        terms[left], terms[left + 1] = terms[left + 1], moved
        length = np.hypot(combinations[moved, left], combinations[moved, left + 1])
        cosine, sine = combinations[moved, left + 1] / length, combinations[moved, left] / length
        for earlier in range(left + 2):
            term = terms[earlier]
            a, b = combinations[term, left], combinations[term, left + 1]
            combinations[term, left], combinations[term, left + 1] = (
                cosine * a - sine * b,
                sine * a + cosine * b,
            )
        for response in range(effects.shape[1]):
            a, b = effects[left, response], effects[left + 1, response]
            effects[left, response] = cosine * a - sine * b
            effects[left + 1, response] = sine * a + cosine * b

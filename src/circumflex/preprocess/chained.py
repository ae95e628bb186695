"""Chained equations (van Buuren 2007), with predictive mean matching (Little 1988)."""

from __future__ import annotations

import contextlib
import threading
from dataclasses import dataclass

import numpy as np
import scipy

from circumflex.core.arrays import Floats, Ints
from circumflex.core.running import stop_if_cancelled

_DONORS = 5
#: Of the variances. It settles collinear columns, and shrinks no others.
_RIDGE = 1e-6
#: A category is matched on this many principal axes of its levels' predicted shares.
_MOST_AXES = 5
#: Predictions, in standard deviations, that agree to this many places are tied.
_PLACES = 9

# With fewer rows, threads would pass the GIL back and forth at each of numpy's short calls, and two
# would be slower than one. So they take turns.
_ROWS_FOR_THREADS = 2_000
_TURN = threading.Lock()


@dataclass(frozen=True)
class Link:
    """One incomplete column: its `own` features, the `inputs` that predict them, and its rows."""

    own: Ints
    inputs: Ints
    known: Ints
    missing: Ints


def draw_donors(
    features: Floats, links: list[Link], iterations: int, rng: np.random.Generator
) -> list[Ints]:
    """For each link, the rows that lend their values to its `missing` ones.

    `features` is (features, rows), standardised. Their missing cells are written in place.
    """

    def lend(link: Link, donors: Ints) -> Ints:
        for feature in link.own:
            features[feature, link.missing] = features[feature, donors]
        return donors

    donors = [lend(link, rng.choice(link.known, len(link.missing))) for link in links]
    with _TURN if features.shape[1] < _ROWS_FOR_THREADS else contextlib.nullcontext():
        # With one link, no round depends on the one before.
        for _ in range(iterations if len(links) > 1 else 1):
            for at, link in enumerate(links):
                stop_if_cancelled()
                if len(link.own):
                    matches = _matched(*_predicted(features, link, rng), rng)
                    donors[at] = lend(link, link.known[matches])
    return donors


def _predicted(features: Floats, link: Link, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """The known rows by the estimates, and the missing rows by a draw from their posterior."""
    inputs, n_known = features[link.inputs], len(link.known)
    known, missing = inputs.take(link.known, axis=1), inputs.take(link.missing, axis=1)
    centre = known.mean(axis=1, keepdims=True)
    known -= centre
    missing -= centre
    targets = features[link.own].take(link.known, axis=1)
    targets -= targets.mean(axis=1, keepdims=True)
    gram = known @ known.T + _RIDGE * n_known * np.eye(len(known))
    fitted = np.linalg.solve(gram, known @ targets.T).T @ known
    # The fit to noise has the posterior's covariance. Unlike a draw through a root of that, it does
    # not depend on the order of the inputs, or of the outcome's classes.
    noise = (targets - fitted).take(rng.integers(n_known, size=n_known), axis=1)
    noise *= np.sqrt(n_known / rng.chisquare(max(n_known - len(known) - 1, 1)))
    drawn = np.linalg.solve(gram, known @ (targets + noise).T).T @ missing
    drawn += noise.mean(axis=1, keepdims=True)
    if len(fitted) > _MOST_AXES:
        axes = np.linalg.eigh(fitted @ fitted.T)[1][:, -_MOST_AXES:].T
        axes *= np.sign(axes.sum(axis=1, keepdims=True))
        return axes @ fitted, axes @ drawn
    return fitted, drawn


def _matched(fitted: Floats, drawn: Floats, rng: np.random.Generator) -> Ints:
    """For each of the `drawn` points, one of the nearest `fitted` ones. Both are (axes, points)."""
    n_known, n_missing = fitted.shape[1], drawn.shape[1]
    fitted = fitted.round(_PLACES)
    order = np.lexsort(fitted)
    fitted = fitted.take(order, axis=1)
    is_first = np.append(True, np.diff(fitted).any(axis=0))
    edges, tie = np.append(np.flatnonzero(is_first), n_known), is_first.cumsum() - 1
    n_donors = min(_DONORS, n_known)
    ranks = rng.integers(n_donors, size=n_missing)
    if len(fitted) == 1:
        # The nearest are a run, which moves on by one at each of these midpoints.
        midpoints = (fitted[0, :-n_donors] + fitted[0, n_donors:]) / 2
        chosen = midpoints.searchsorted(drawn[0]) + ranks
    else:
        some = np.flatnonzero(np.arange(n_known) - edges[tie] < n_donors)
        tree = scipy.spatial.KDTree(fitted[:, some].T, balanced_tree=False)
        nearest = tree.query(drawn.T, list(range(1, n_donors + 1)))[1]
        chosen = some[nearest[np.arange(n_missing), ranks]]
    # All that tie with the donor share its chance, by the Bayesian bootstrap (Rubin 1981).
    # Otherwise the same few rows would stand for every row of their kind.
    chances = np.append(0, np.cumsum(rng.exponential(size=n_known)))
    starts, ends = edges[tie[chosen]], edges[tie[chosen] + 1]
    tied = np.flatnonzero(ends - starts > 1)
    points = rng.uniform(chances[starts[tied]], chances[ends[tied]])
    chosen[tied] = np.minimum(chances.searchsorted(points, "right"), ends[tied]) - 1
    return np.asarray(order[chosen])

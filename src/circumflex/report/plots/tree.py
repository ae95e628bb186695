"""A drawing of a tree."""

from __future__ import annotations

import textwrap
from typing import Any

from matplotlib.colors import to_rgb

from circumflex.core.errors import CircumflexError
from circumflex.core.layout import cell, short
from circumflex.core.method import Parameter
from circumflex.learners.trees.tree import TreeLearner, TreeNode
from circumflex.report.plots import style

_MOST_LEAVES = 16
_RULE_WIDTH = 17


@style.styled
def tree_plot(fit: Any, *, max_depth: int | None = None, ax: Any = None) -> Any:
    """Draw an `rpart` or `ctree` model. Each box has its rule, its prediction and its rows.

    A large tree is cut at the depth where it still fits, or at `max_depth`.

    >>> import circumflex as cx
    >>> fit = cx.train("Species ~ .", cx.load_dataset("iris"), method="rpart")
    >>> cx.tree_plot(fit).texts[1].get_text().splitlines()[0]
    'Petal.Length'
    """
    model = getattr(fit, "final_model", fit)
    if not isinstance(model, TreeLearner):
        raise CircumflexError("tree_plot draws one tree. Train with method='rpart' or 'ctree'.")
    nodes: list[TreeNode] = model.tree_nodes()
    depths = [0]
    for node in nodes[1:]:
        depths.append(depths[node.parent] + 1)
    deepest = Parameter("max_depth", kind=int, low=0).check(max_depth)
    deepest = min(_fitting_depth(nodes, depths) if deepest is None else deepest, max(depths))
    across = _places(nodes, depths, deepest)
    width = max(across.values()) + 1
    ax = style.one_panel(ax, (max(1.3 * width, 4.5), 1.25 * deepest + 1.7))
    classes = list(model.outcome_.classes)
    for at in sorted(across):
        node, x, y = nodes[at], across[at], -depths[at]
        if at:
            top = across[node.parent]
            ax.plot([top, top, x, x], [y + 1, y + 0.5, y + 0.5, y], color=style.FAINT, lw=1)
        hue = style.colour(classes.index(node.value) if classes else 0)
        strength = 0.3 if node.is_leaf else 0.1
        tint = [1 - strength * (1 - part) for part in to_rgb(hue)]
        box = {"boxstyle": "round,pad=0.35", "fc": tint, "ec": hue}
        words = _words(node, goes_on=depths[at] == deepest and not node.is_leaf)
        ax.text(x, y, words, ha="center", va="center", size=8, bbox=box)
    cut = style.top_of(len(across), len(nodes), "nodes")
    ax.set_title(style.titled(f"Tree for {short(model.outcome_.name)}", cut))
    ax.set(xlim=(-0.6, width - 0.4), ylim=(-deepest - 0.5, 0.4))
    ax.set_axis_off()
    return ax


def _fitting_depth(nodes: list[TreeNode], depths: list[int]) -> int:
    n_ends = 1
    for depth in range(max(depths)):
        n_ends += sum(d == depth and not n.is_leaf for n, d in zip(nodes, depths, strict=True))
        if n_ends > _MOST_LEAVES:
            return depth
    return max(depths)


def _places(nodes: list[TreeNode], depths: list[int], deepest: int) -> dict[int, float]:
    """The ends stand side by side, and each parent midway between its children."""
    shown = [at for at, depth in enumerate(depths) if depth <= deepest]
    ends = [at for at in shown if nodes[at].is_leaf or depths[at] == deepest]
    across = {at: float(place) for place, at in enumerate(ends)}
    for at in reversed(shown[1:]):
        across[nodes[at].parent] = across.get(nodes[at].parent, 0) + across[at] / 2
    return across


def _words(node: TreeNode, goes_on: bool) -> str:
    # A comparison stays on one line with its number.
    whole = node.rule
    for sign in ("<", "<=", ">", ">="):
        whole = whole.replace(f" {sign} ", f" {sign}\N{NO-BREAK SPACE}")
    name, space, test = whole.rpartition(" ") if "\N{NO-BREAK SPACE}" in whole else (whole, "", "")
    lines = textwrap.wrap(short(name, 34 if test else 48) + space + test, _RULE_WIDTH)
    if node.shares is None:
        answer = cell(node.value)
    else:
        answer = f"{short(node.value, 12)} ({max(node.shares):.0%})"
    rule = ["all rows"] if node.parent < 0 else lines
    size = f"n = {node.n_rows:,} …" if goes_on else f"n = {node.n_rows:,}"
    return "\n".join([*rule, f"→ {answer}", size])

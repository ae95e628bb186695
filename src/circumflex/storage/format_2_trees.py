"""What turns the five layouts of trees in a model file of format 2 into the one of format 3.

Format 3 has `trees`, with arrays by node, and `split_rules`, whose table has these columns: the
data's column, the sides of low values, of missing ones and of unseen levels, and the bounds in
`words` of two sets of levels: the rule's own, and those seen.
"""

import re
from collections.abc import Callable
from functools import partial

import numpy as np

from circumflex.core.arrays import Array
from circumflex.core.state import require
from circumflex.storage.format_1 import Fields, Json, stored

_UNDECIDED = -1


def _trees(roots: Array, columns: Array, jumps: Array, values: Array, rules: Fields) -> Json:
    nodes = {"columns": columns.astype(np.int32), "jumps": jumps.astype(np.int32), "values": values}
    rules = rules or _rules(np.empty(0, np.int64), np.empty((0, 8)), np.empty(0), np.empty(0))
    return stored(
        "trees", nodes | {"roots": roots.astype(np.int64), "rules": stored("split_rules", rules)}
    )


def _rules(n_rules: Array, table: Array, cuts: Array, words: Array) -> Fields:
    first = np.append(0, n_rules.cumsum()).astype(np.int64)
    table, words = table.astype(np.int32), words.astype(np.uint32)
    return {"first": first, "table": table, "cuts": cuts, "words": words}


def _forest(old: Fields) -> Json:
    return _trees(old["starts"][:-1], old["columns"], old["jumps"], old["values"], {})


def _imputing_trees(old: Fields) -> Json:
    is_split = old["left"] >= 0
    columns = np.where(is_split, old["columns"], -1)
    jumps = np.where(is_split, old["left"] - np.arange(len(is_split)), 0)
    values = np.asarray(np.where(is_split, old["thresholds"], old["values"]))
    return _trees(old["roots"], columns, jumps, values, {})


def _tree(old: Fields) -> Json:
    """Its rules listed their levels, and sent a value that equals the cut to the high side."""
    n_rules, n_levels = np.diff(old["first_rule"]), np.diff(old["first_level"])
    splits, levels = np.flatnonzero(n_rules), old["levels"]
    n_nodes, n_roots = len(n_rules), len(n_rules) - 2 * len(splits)

    rule_of = np.arange(len(n_levels)).repeat(n_levels)
    n_words = np.zeros(len(n_levels), np.int64)
    np.maximum.at(n_words, rule_of, levels // 32 + 1)
    require((levels >= 0).all() and n_words.sum(dtype=float) < 2**28, "a tree's levels")
    ends = 2 * n_words.cumsum()
    own, seen = ends - 2 * n_words, ends - n_words
    words, bits = np.zeros(2 * n_words.sum(), np.int64), 1 << levels % 32
    np.bitwise_or.at(words, seen[rule_of] + levels // 32, bits)
    np.bitwise_or.at(words, own[rule_of] + levels // 32, np.where(old["level_sides"], 0, bits))

    # After a node's last rule, a row joined the heavier child.
    left, right = old["weight"][n_roots:].reshape(-1, 2).T
    otherwise = np.full(len(n_levels), _UNDECIDED)
    otherwise[old["first_rule"][splits + 1] - 1] = np.where(left == right, _UNDECIDED, right > left)
    sides = (old["below"], otherwise, otherwise)
    table = np.column_stack([old["column"], *sides, own, seen, seen, ends])
    cuts = np.nextafter(old["cut"], -np.inf)

    columns, jumps, values = np.full(n_nodes, -1), np.zeros(n_nodes), np.zeros(n_nodes)
    first = old["first_rule"][splits]
    columns[splits], values[splits] = old["column"][first], cuts[first]
    jumps[splits] = np.arange(n_roots, n_nodes, 2) - splits
    nodes = _trees(np.arange(n_roots), columns, jumps, values, _rules(n_rules, table, cuts, words))
    summaries = {name: old[name] for name in ("n_rows", "weight", "risk", "value", "strength")}
    return stored("tree", summaries | {"nodes": nodes})


def _inference_forest(tag: str, old: Fields) -> Json:
    if "groves_" in old:
        old["batches_"] = old.pop("groves_")
    return stored(tag, old)


def _boosted_trees(old: Fields) -> Json:
    """Splits and leaves were listed apart. A link was a split's number, or `~i` for leaf `i`."""
    roots, splits = old["roots"].astype(np.int64), old["splits"]
    links = np.append(roots, splits[:, 1:3])
    is_split = links >= 0
    first_splits, scores = roots[roots >= 0], np.nonzero(roots >= 0)[1]
    order = np.argsort(first_splits)
    score_of_split = scores[order].repeat(np.diff(first_splits[order], append=len(splits)))
    outputs = np.append(np.arange(roots.size) % roots.shape[1], score_of_split.repeat(2))

    own = splits[links[is_split]]
    table = np.column_stack([own[:, 0], np.zeros(len(own)), own[:, 3:]])
    has_set, has_seen = own[:, 6] > own[:, 5], own[:, 8] > own[:, 7]
    cuts = np.where(has_set, np.nan, old["cuts"][links[is_split]])
    columns, values = -1 - outputs, np.zeros(len(links))
    columns[is_split], values[is_split] = own[:, 0], np.where(has_seen, np.nan, cuts)
    values[~is_split] = old["leaves"][~links[~is_split]]
    jumps = np.where(is_split, roots.size + 2 * links - np.arange(len(links)), 0)
    rules = _rules(is_split, table, cuts, old["words"])
    return _trees(np.arange(roots.size), columns, jumps, values, rules)


def _gbm(tag: str, old: Fields) -> Json:
    """It kept LightGBM's model text, and the rounds that added no tree to that."""
    if "text_" not in old:
        return stored(tag, old)
    text, present = old.pop("text_"), old.pop("present_")
    n_rounds, idle, medians = old.pop("n_rounds_"), old.pop("idle_rounds_"), old.pop("gap_fillers_")

    def numbers(key: str, dtype: type = np.int32) -> Array:
        return np.array(" ".join(re.findall(f"\n{key}=(.*)", text)).split(), dtype)

    n_leaves, columns = numbers("num_leaves"), numbers("split_feature")
    cuts, leaves = numbers("threshold", float), numbers("leaf_value", float)
    n_scores = len(present) if len(present) > 2 else 1
    require(len(n_leaves) == (n_rounds - len(idle)) * n_scores, "the number of trees")
    require((n_leaves > 0).all() and n_leaves.sum() == len(leaves), "the number of leaves")
    tree = np.arange(len(n_leaves)).repeat(n_leaves - 1)[:, None]
    first_leaf = n_leaves.cumsum() - n_leaves
    first_split = first_leaf - np.arange(len(n_leaves))
    roots, grew = np.full((n_rounds, n_scores), ~len(leaves)), ~np.isin(range(n_rounds), idle)
    roots[grew] = np.where(n_leaves > 1, first_split, ~first_leaf).reshape(-1, n_scores)
    children = np.column_stack([numbers("left_child"), numbers("right_child")])
    splits = np.zeros((len(columns), 9), np.int64)
    splits[:, 0] = columns
    splits[:, 1:3] = children + np.where(children < 0, -first_leaf[tree], first_split[tree])
    missing_go_right, fillers = numbers("decision_type") & 2 == 0, medians[columns]
    splits[:, 3] = np.where(np.isnan(fillers), missing_go_right, fillers > cuts)
    links = {"roots": roots, "splits": splits, "cuts": cuts, "leaves": np.append(leaves, 0.0)}

    objective = {0: "regression", 1: "binary", 2: "binary"}.get(len(present), "multiclass")
    loss = {"objective": objective, "start": np.zeros(n_scores), "present": present}
    loss |= {"centre": old.pop("centre_"), "scale": old.pop("scale_")}
    old["loss_"] = stored("boosting_loss", loss)
    old["trees_"] = _boosted_trees(links | {"words": np.empty(0)})
    old["gains_"] = np.bincount(columns, numbers("split_gain", float), len(medians)).astype(float)
    return stored(tag, old)


REWRITTEN: dict[str, Callable[[Fields], Json]] = {
    "tree": _tree,
    "grove": _tree,
    "tree_ensemble": _forest,
    "imputing_trees": _imputing_trees,
    "boosted_trees": _boosted_trees,
    "boosting_classifier": partial(_gbm, "boosting_classifier"),
    "boosting_regressor": partial(_gbm, "boosting_regressor"),
    "inference_forest_classifier": partial(_inference_forest, "inference_forest_classifier"),
    "inference_forest_regressor": partial(_inference_forest, "inference_forest_regressor"),
}

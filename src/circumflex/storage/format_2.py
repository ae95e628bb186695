"""What turns the JSON of a model file of format 2 into that of format 3."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from circumflex.storage import format_2_recipes, format_2_trees
from circumflex.storage.format_1 import Fields, Json, mapping, stored

RENAMED = {
    **{
        tag: {"had_gaps_": "had_missing_"}
        for tag in ("familiarity", "median_impute", "knn_impute", "bag_impute")
    },
    "guard": {"allow_gaps": "allow_missing"},
    "unknown_level": {"gapped_": "incomplete_"},
    "column": {"blended": "mixed"},
    "column_summary": {"n_gaps": "n_missing"},
    "estimates": {"members": "leaderboard", "kept": "selection_frequency"},
    "note": {"message": "text"},
}

ADDED: dict[str, Fields] = {
    "recipe": {"last_steps": {"tuple": []}},
    "additive_classifier": {"max_knots": 2000},
    "additive_regressor": {"max_knots": 2000},
    "column_summary": {"means": None, "shares": None},
    "dataset": {"together": None},
    "schema": {"role_columns": {"tuple": []}, "shortest_lag": None, "pools_rare_labels": False},
    "scoreboard": {"sizes": None, "roots_last": False},
    "estimates": {
        "new_value": None,
        "optimism_removed": 0.0,
        "optimism_held": 0.0,
        "exposures": None,
        "smearing": None,
    },
    "class_outcome": {"positive_by": "known"},
    "ordered_outcome": {"positive_by": "known"},
    "clusters": {"of_rows": False},
    "foreign_step": {"filled_": {"tuple": []}},
    "tfidf": {"tokeniser_": "scikit-learn"},
}


def _survival_regression(tag: str, fields: Fields) -> Json:
    """It keeps deviances. Its robust covariance says itself whether it is over weighted rows."""
    if "coef_" in fields:
        fields["deviance_"] = -2 * fields.pop("log_likelihood_")
        fields["null_deviance_"] = -2 * fields.pop("null_log_likelihood_")
        fields["has_intercept_"] = "intercept_" in fields
        if not fields.pop("grouped_") and fields["clusters_"]:
            fields["clusters_"]["fields"]["of_rows"] = True
    return stored(tag, fields)


def _with_errors(tag: str, fields: Fields) -> Json:
    """rlm and bayesglm now keep their equations as lm does. Their roots were corrected already."""
    if "table_" not in fields:
        return stored(tag, fields)
    table, estimated, n_groups = map(fields.pop, ("table_", "estimated_", "n_groups_"))
    del fields["importance_"]
    has_intercept, root, clusters = 0 in estimated, fields["root_"], None
    if n_groups is not None:
        grouping = {"n_groups": n_groups, "mixing": np.eye(root.shape[1]), "of_rows": False}
        clusters = stored("clusters", grouping)
    fields |= {"coef_": table[0, 1:], "kept_": estimated[estimated > 0] - 1, "clusters_": clusters}
    fields |= {"intercept_": float(table[0, 0]), "has_intercept_": has_intercept}
    return stored(tag, fields | {"root_": root if has_intercept else root[1:]})


def _with_importance(tag: str, fields: Fields) -> Json:
    """In place of the columns' spreads, from which it followed."""
    if "spread_" in fields:
        fields["importance_"] = np.abs(fields["table_"][:, 1:]).sum(axis=0) * fields.pop("spread_")
    return stored(tag, fields)


def _formula_node(old: Fields) -> Json:
    """`as.numeric` numbered the levels even of text such as "06", which it now reads."""
    kind = "level number" if old["kind"] == "as.numeric" else old["kind"]
    return stored("formula_node", old | {"kind": kind})


def _for_each(rewrite: Callable[[str, Fields], Json], *tags: str) -> dict[str, Any]:
    return {tag: partial(rewrite, tag) for tag in tags}


def _schema(old: Fields) -> Json:
    """Each role had a field of its own."""
    roles = {name: old.pop(name) for name in ("weights", "groups", "time", "baseline")}
    roles |= dict.fromkeys(old.pop("unnamed_roles")["tuple"], True)
    if old.pop("independent"):
        roles["groups"] = False
    given = {name: column for name, column in roles.items() if column is not None}
    return stored("schema", old | {"roles": mapping(given)})


REWRITTEN: dict[str, Callable[[Fields], Json]] = {
    **format_2_recipes.REWRITTEN,
    "schema": _schema,
    **format_2_trees.REWRITTEN,
    "formula_node": _formula_node,
    **_for_each(_survival_regression, "accelerated_regression", "cox_regression"),
    **_for_each(_with_errors, "robust_regressor", "bayes_glm_classifier", "bayes_glm_regressor"),
    **_for_each(_with_importance, "elastic_net_classifier", "elastic_net_regressor"),
    **_for_each(_with_importance, "cox_elastic_net", "multinomial_classifier"),
    **_for_each(_with_importance, "pls_classifier", "pls_regressor"),
}

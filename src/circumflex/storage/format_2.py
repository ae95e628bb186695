"""What turns the JSON of a model file of format 2 into that of format 3."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from circumflex.storage.format_1 import Fields, Json, mapping, stored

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


def _stacking_method(old: Fields) -> Json:
    return stored("stacking_method", {"stack": stored("stack", old | {"weights": None})})


def _tuned(old: Fields) -> Json:
    """A stack was a search with one candidate. It is now a recipe of its own."""
    method = old["pipeline"]["fields"]["method"]
    if method.get("object") == "stacking_method":
        return method["fields"]["stack"]
    return stored("tuned", old)


def _recipes(searched: Json, pipeline: Json, candidate: Json) -> tuple[Json, Json]:
    """From a search and the `pipeline` that it chose: the whole recipe, and the chosen one.

    Only the pipeline knew of the adjustments that were added after the search.
    """
    old, final = searched["fields"], pipeline["fields"]
    if searched["object"] == "tuned":
        own = old["pipeline"]["fields"]["adjustments"]
        grid = stored("grid_search", {"grid": [candidate], "ranges": {"dict": []}, "length": None})
        bare = stored("pipeline", final | {"adjustments": own})
        recipe, chosen = searched, stored("tuned", old | {"pipeline": bare, "search": grid})
    else:
        own, blending = [], final["method"]["fields"]
        members, kept = dict(old["members"]["dict"]), {}
        for name, each in blending["pipelines"]["dict"]:
            members[name], kept[name] = _recipes(members[name], each, {"dict": []})
        weighed = {"members": mapping(kept), "weights": blending["member_weights"]}
        recipe = stored(searched["object"], old | {"members": mapping(members)})
        chosen = stored(searched["object"], old | weighed)
    for adjustment in final["adjustments"]:
        if adjustment["object"] not in {each["object"] for each in own}:
            recipe, chosen = (
                stored("adjusted", {"recipe": each, "adjustment": adjustment})
                for each in (recipe, chosen)
            )
    return recipe, chosen


def _with_sketch(old: Fields) -> Json:
    """The estimates. Their fingerprint was a sketch's total. With the rows, a whole one is made."""
    estimates = dict(old["estimates"]["fields"])
    total, sketches = estimates.pop("fingerprint"), None
    if total is not None and old["history"] is None:
        sketch = {"n_rows": old["facts"]["fields"]["n_rows"], "total": total, "counters": None}
        sketches = mapping({"trained": stored("row_sketch", sketch | {"rates": None})})
    return stored("estimates", estimates | {"sketches": sketches})


def _trained_model(old: Fields) -> Json:
    old["estimates"] = _with_sketch(old)
    searched, pipeline, board = old.pop("tuned"), old.pop("pipeline"), old["board"]["fields"]
    if searched is None:
        return stored("trained_model", old | {"recipe": None, "chosen": None})
    if old["facts"]["fields"]["method"] == "auto":
        rows = [dict(row["dict"]) for row in old["estimates"]["fields"]["members"] or ()]
        readable = {"tuple": [row["model"] for row in rows if row["readable"]]}
        searched = stored("auto_stack", searched["fields"] | {"readable": readable})
    recipe, chosen = _recipes(searched, pipeline, board["candidates"][board["chosen"]])
    return stored("trained_model", old | {"recipe": recipe, "chosen": chosen})


def _formula_node(old: Fields) -> Json:
    """`as.numeric` numbered the levels even of text such as "06", which it now reads."""
    kind = "level number" if old["kind"] == "as.numeric" else old["kind"]
    return stored("formula_node", old | {"kind": kind})


def _note(old: Fields) -> Json:
    old["text"] = old.pop("message")
    return stored("note", old)


def _for_each(rewrite: Callable[[str, Fields], Json], *tags: str) -> dict[str, Any]:
    return {tag: partial(rewrite, tag) for tag in tags}


REWRITTEN: dict[str, Callable[[Fields], Json]] = {
    "note": _note,
    "formula_node": _formula_node,
    "stacking_method": _stacking_method,
    "trained_model": _trained_model,
    "tuned": _tuned,
    **_for_each(_survival_regression, "accelerated_regression", "cox_regression"),
    **_for_each(_with_errors, "robust_regressor", "bayes_glm_classifier", "bayes_glm_regressor"),
    **_for_each(_with_importance, "elastic_net_classifier", "elastic_net_regressor"),
    **_for_each(_with_importance, "cox_elastic_net", "multinomial_classifier"),
    **_for_each(_with_importance, "pls_classifier", "pls_regressor"),
}

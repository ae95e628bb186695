"""What turns the JSON of a model file of format 2 into that of format 3."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from circumflex.storage import format_2_trees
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
    "recipe": {"last_steps": {"tuple": []}, "has_worded": False},
    "additive_classifier": {"max_knots": 2000},
    "additive_regressor": {"max_knots": 2000},
    "column": {"monotone": 0, "worded": False},
    "column_summary": {"means": None, "shares": None, "words": None},
    "dataset": {"together": None, "series": None, "history": None, "strata": None},
    "design": {"strata": {"tuple": []}, "strata_": None},
    "survival_outcome": {"has_entry": False},
    "survival_trees": {"has_competing": False},
    "schema": {"role_columns": {"tuple": []}, "shortest_lag": None, "pools_rare_labels": False},
    "recalibration": {"hazards": None},
    "note": {"doubt": None},
    "trained_model": {"groups": None},
    "scoreboard": {"sizes": None, "roots_last": False},
    "estimates": {
        "new_value": None,
        "binned": None,
        "tally": None,
        "curve_errors": None,
        "null_by_horizon": None,
        "prediction_summary": None,
        "optimism_removed": 0.0,
        "optimism_held": 0.0,
        "exposures": None,
        "smearing": None,
    },
    "class_outcome": {"positive_by": "known"},
    "ordered_outcome": {"positive_by": "known"},
    "clusters": {"of_rows": False},
    "foreign_step": {"filled_": {"tuple": []}},
    "tfidf": {
        "tokeniser_": "scikit-learn",
        "loadings_": [],
        **dict.fromkeys(["keeps_categories", "pairs", "characters", "sublinear"], False),
        "presence": False,
        **dict.fromkeys(["max_length", "components"]),
    },
}


def _keeping(tag: str, *names: str) -> Callable[[Fields], Json]:
    """A method around another copied its abilities, and now asks for them."""
    return lambda old: stored(tag, {name: old[name] for name in names})


def _adjusted(method: Json, adjustments: list[Json]) -> Json:
    for adjustment in adjustments:
        method = stored("adjusted", {"inner": method, "adjustment": adjustment})
    return method


def _unwrapped(method: Json) -> tuple[Json, list[Json]]:
    """The inverse of `_adjusted`."""
    if method["object"] != "adjusted":
        return method, []
    inner, earlier = _unwrapped(method["fields"]["inner"])
    return inner, [*earlier, method["fields"]["adjustment"]]


def _pipeline(old: Fields) -> Json:
    """It held all adjustments. Those that are learned now go around it."""
    bounds = next((each for each in old["adjustments"] if each["object"] == "bounds"), None)
    fields = {"inner": old["method"], "chain": old["recipe"], "params": old["params"]}
    learned = [each for each in old["adjustments"] if each is not bounds]
    return _adjusted(stored("pipeline", fields | {"bounds": bounds}), learned)


def _experiment(old: Fields) -> Json:
    pipeline, adjustments = _unwrapped(old["pipeline"])
    return stored("experiment", old | {"pipeline": pipeline, "adjustments": adjustments})


def _stack(members: Json, positions: Json, weights: Json = None) -> Json:
    return stored("stack", {"members": members, "positions": positions, "member_weights": weights})


def _tuned(old: Fields) -> Json:
    """A stack was a search with one candidate. It is now a recipe of its own."""
    inner, control = old.pop("pipeline"), old.pop("control")["fields"]
    method = _unwrapped(inner)[0]["fields"]["inner"]
    if method.get("object") == "stack":
        return method
    return stored("tuned", old | {"inner": inner, "selection": control["selection"]})


def _recipes(searched: Json, final: Json, candidate: Json) -> tuple[Json, Json]:
    """From a search and the `final` pipeline that it chose: the whole recipe, and the chosen one.

    Only that pipeline knew of the adjustments that were added after the search.
    """
    old, (pipeline, adjustments) = searched["fields"], _unwrapped(final)
    if searched["object"] == "tuned":
        own = _unwrapped(old["inner"])[1]
        grid = stored("grid_search", {"grid": [candidate], "ranges": mapping({}), "length": None})
        recipe = searched
        chosen = stored("tuned", old | {"inner": _adjusted(pipeline, own), "search": grid})
    else:
        own, weighed = [], pipeline["fields"]["inner"]["fields"]
        members, kept = dict(old["members"]["dict"]), {}
        for name, each in weighed["members"]["dict"]:
            members[name], kept[name] = _recipes(members[name], each, mapping({}))
        recipe = stored(searched["object"], old | {"members": mapping(members)})
        chosen = stored(searched["object"], old | weighed | {"members": mapping(kept)})
    later = [each for each in adjustments if each["object"] not in {a["object"] for a in own}]
    return _adjusted(recipe, later), _adjusted(chosen, later)


def _with_sketch(old: Fields) -> Fields:
    """The estimates. Their fingerprint was a sketch's total. With the rows, a whole one is made."""
    estimates = dict(old["estimates"]["fields"])
    total, sketches = estimates.pop("fingerprint"), None
    if total is not None and old["history"] is None:
        sketch = {"n_rows": old["facts"]["fields"]["n_rows"], "total": total, "counters": None}
        sketches = mapping({"trained": stored("row_sketch", sketch | {"rates": None})})
    del estimates["smearing"]
    return estimates | {"sketches": sketches}


def _trained_model(old: Fields) -> Json:
    """The two parts of the file, which were one."""
    estimates, facts = _with_sketch(old), old["facts"]["fields"]
    shipped = {name: old.pop(name) for name in ("schema", "predictor")}
    shipped |= {name: facts[name] for name in ("method", "probabilities")}
    shipped |= {"interval": estimates.pop("interval"), "smearing": None}
    searched, pipeline, board = old.pop("tuned"), old.pop("pipeline"), old["board"]["fields"]
    old["recipe"] = old["chosen"] = None
    if searched is not None:
        if facts["method"] == "auto":
            rows = [dict(row["dict"]) for row in estimates["leaderboard"] or ()]
            readable = {"tuple": [row["model"] for row in rows if row["readable"]]}
            added: Fields = {"readable": readable, "offer_entries": None, "methods": {"tuple": []}}
            searched = stored("auto", searched["fields"] | added)
        candidate = board["candidates"][board["chosen"]]
        old["recipe"], old["chosen"] = _recipes(searched, pipeline, candidate)
    old["estimates"] = stored("estimates", estimates)
    record = stored("record", old | {"shipped": {"foreign": {"part": "predictor"}}})
    return {"predictor": stored("table_predictor", shipped), "record": record}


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


def _null_answer(old: Fields) -> Json:
    """The commonest class follows from the shares."""
    values = np.array([float(old["value"])]) if old["shares"] is None else old["shares"]
    return stored("constant", {"values": values})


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
    "bag_method": _keeping("bag_method", "inner", "n_bags", "aggregate", "name", "label"),
    "elimination_method": _keeping("elimination_method", "inner", "sizes"),
    "filter_method": _keeping("filter_method", "inner", "adjust"),
    "stacking_method": lambda old: _stack(old["members"], old["positions"]),
    "blending_method": lambda old: _stack(
        old["pipelines"], old["positions"], old["member_weights"]
    ),
    "pipeline": _pipeline,
    "experiment": _experiment,
    "tuned": _tuned,
    "trained_model": _trained_model,
    "schema": _schema,
    "null_answer": _null_answer,
    "constant_quantiles": partial(stored, "constant"),
    **format_2_trees.REWRITTEN,
    "formula_node": _formula_node,
    **_for_each(_survival_regression, "accelerated_regression", "cox_regression"),
    **_for_each(_with_errors, "robust_regressor", "bayes_glm_classifier", "bayes_glm_regressor"),
    **_for_each(_with_importance, "elastic_net_classifier", "elastic_net_regressor"),
    **_for_each(_with_importance, "cox_elastic_net", "multinomial_classifier"),
    **_for_each(_with_importance, "pls_classifier", "pls_regressor"),
}

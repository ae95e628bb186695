"""What turns the JSON of a model file of format 1 into that of format 2."""

from collections.abc import Callable
from typing import Any

Json = Any
Fields = dict[str, Json]

_INFINITE = {"low": {"float": "-inf"}, "high": {"float": "inf"}}
_BEFORE_THRESHOLD = "The scores were made before the threshold was set."


def stored(tag: str, fields: Fields) -> Json:
    """The JSON of an object."""
    return {"object": tag, "fields": fields}


def mapping(items: dict[str, Json]) -> Json:
    return {"dict": [list(item) for item in items.items()]}


def _tuple(*items: Json) -> Json:
    return {"tuple": list(items)}


def _chain(old: Fields) -> Json:
    bounds = dict(zip(_INFINITE, old["bounds"]["tuple"], strict=True))
    adjustments = [] if bounds == _INFINITE else [stored("bounds", bounds)]
    if old["shift"] is not None:
        adjustments.append(stored("shift", {"multipliers": old["shift"]}))
    kept = {name: old[name] for name in ("steps", "design", "model", "null")}
    return stored("predictor", kept | {"adjustments": adjustments})


def _held_out(old: Fields) -> Json:
    more = {} if old["shares"] is None else {"probabilities": old["shares"]}
    kept = {name: old[name] for name in ("edges", "rows", "done")}
    arrays = mapping({"values": old["values"], **more})
    return stored("prediction_store", kept | {"arrays": arrays, "has_outputs": old["has_shares"]})


def _schema_and_predictor(old: Fields) -> tuple[Json, Json]:
    """The outcome's type moves into the outcome, and the stand-ins become a step."""
    schema, predictor = dict(old["schema"]["fields"]), dict(old["chain"]["fields"])
    categories, ordered, stand_ins = map(schema.pop, ("categories", "ordered", "stand_ins"))
    sources, tag = schema["outcome_columns"]["tuple"], schema["outcome"]["object"]
    plain = schema["term"]["fields"]["node"]["fields"]["kind"] == "column"
    dated = plain and bool(sources) and sources[0]["fields"]["kind"] == "date"
    typed = {"categorical": categories is not None, "ordered": ordered}
    more = typed if tag == "class_outcome" else {"dated": dated}
    schema["outcome"] = stored(tag, schema["outcome"]["fields"] | more)
    schema |= {"groups": None, "time": None, "unused": _tuple(*(n for n, _ in stand_ins["dict"]))}
    schema |= {
        "baseline": None,
        "independent": False,
        "unnamed_roles": _tuple(),
        "time_scale": None,
    }
    if stand_ins["dict"]:
        first = stored(
            "stand_ins", {"columns": schema["columns"], "values": stand_ins, "had_empty_rows": True}
        )
        predictor["steps"] = [first, *predictor["steps"]]
    return stored("schema", schema), stored("predictor", predictor)


def _member(old: Fields) -> Json:
    fields = {"predictor": _schema_and_predictor(old)[1], "positions": old["positions"]}
    return stored("blend_member", fields)


def _trained_model(old: Fields) -> Json:
    schema, predictor = _schema_and_predictor(old)
    settled, notes = dict(old["settled"]["dict"]), old["notes"]
    cut = {"rule": "threshold", "setting": _tuple(), "cut": old["cut"]}
    thresholds = [] if old["cut"] is None else [stored("threshold", cut)]
    predictor["fields"]["adjustments"] = predictor["fields"]["adjustments"] + thresholds
    if thresholds and old["board"]["fields"]["resample_names"]:
        note = {"kind": "data", "message": _BEFORE_THRESHOLD, "rows": 0}
        notes = [*notes, stored("note", note | {"resample": None, "candidate": None})]
    equal_width = {"level": 0.9, "knots": _tuple(0.0), "scales": _tuple(1.0), **_INFINITE}
    equal_width |= {"step_scales": mapping({}), "steps": None}
    margins = settled.get("margins")
    estimates = {
        "baseline": settled.get("baseline"),
        "corrected": settled.get("corrected"),
        "choice": settled.get("choice", ""),
        "interval": None
        if margins is None
        else stored("interval", equal_width | {"margins": margins, "whole": False}),
        "side_scores": None,
        "fingerprint": None,
        "held_out_ratio": None,
        **dict.fromkeys(("members", "kept", "given_baseline", "by_horizon", "column_summaries")),
    }
    run = dict.fromkeys(("tuned", "pipeline", "history", "index"))
    fields = {name: old[name] for name in ("board", "facts", "control")}
    fields |= run if old["run"] is None else _run(old, schema, predictor, thresholds)
    fields |= {"all_rows": None, "schema": schema, "predictor": predictor, "notes": notes}
    return stored("trained_model", fields | {"estimates": stored("estimates", estimates)})


def _run(old: Fields, schema: Json, predictor: Json, thresholds: list[Json]) -> Fields:
    run, board = old["run"]["fields"], old["board"]["fields"]
    experiment = run["experiment"]["fields"]
    bounds = dict(zip(_INFINITE, experiment["bounds"]["tuple"], strict=True))
    adjustments = [] if all(end is None for end in bounds.values()) else [stored("bounds", bounds)]
    if any(each["object"] == "shift" for each in predictor["fields"]["adjustments"]):
        adjustments.append(stored("shift", {"multipliers": None}))
    searched = {name: experiment[name] for name in ("recipe", "method")}
    searched |= {"params": experiment["fixed"], "adjustments": adjustments}
    values = {"dict": experiment["fixed"]["dict"] + board["candidates"][board["chosen"]]["dict"]}
    chosen = searched | {"params": values, "adjustments": adjustments + thresholds}
    if experiment["method"].get("object") == "stack_method":
        learning, blending = _stack_methods(experiment["method"], predictor["fields"]["model"])
        searched |= {"recipe": stored("no_steps", {}), "method": learning}
        chosen |= {"recipe": stored("no_steps", {}), "method": blending}
    data = experiment["data"]["fields"] | {"outcome": schema["fields"]["outcome"]}
    tried = {name: experiment[name] for name in ("resamples", "seed")}
    tried |= {"data": stored("dataset", data), "pipeline": stored("pipeline", searched)}
    tried |= {"needs_outputs": experiment["needs_probabilities"], "scores_training_rows": _tuple()}
    tried |= {"fit_seconds": None}
    history = {"experiment": stored("experiment", tried), "held_out": run["held_out"]}
    history |= {"metrics": board["metrics"], "candidates": board["candidates"], "in_sample": None}
    grid = {"grid": board["candidates"], "ranges": mapping({}), "length": None}
    tuned = {"pipeline": stored("pipeline", searched)}
    tuned |= {"search": stored("grid_search", grid), "control": old["control"]}
    return {
        "tuned": stored("tuned", tuned | {"metrics": board["metrics"], "seed": tried["seed"]}),
        "pipeline": stored("pipeline", chosen),
        "history": stored("history", history),
        "index": run["index"],
    }


def _stack_methods(old: Json, blend: Json) -> tuple[Json, Json]:
    """A stack held whole trained models. It now holds their searches and their pipelines."""

    def of_each(members: Json, name: str) -> Json:
        return {"dict": [[label, each["fields"][name]] for label, each in members["dict"]]}

    fits, positions = old["fields"]["fits"], of_each(blend["fields"]["members"], "positions")
    weights = blend["fields"]["member_weights"]
    blending = {"pipelines": of_each(fits, "pipeline"), "member_weights": weights}
    return (
        stored("stacking_method", {"members": of_each(fits, "tuned"), "positions": positions}),
        stored("blending_method", blending | {"positions": positions}),
    )


RENAMED = {"facts": {"class_counts": "outcome_counts", "n_complete": "n_scored"}}

ADDED: dict[str, Fields] = {
    "facts": {"learned": mapping({}), "edges": mapping({}), "threads": 1},
    "column": {"term": "", "other_labels": {"tuple": []}, "label": "", "zone": "", "held_as": ""},
    "elastic_net_classifier": {"penalty_factor": None},
    "elastic_net_regressor": {"penalty_factor": None},
    "lm_regressor": {"clusters_": None, "term_tests_": None},
    "logistic_classifier": {"clusters_": None, "term_tests_": None},
    "poisson_regressor": {"clusters_": None, "term_tests_": None, "overdispersion_": None},
    "foreign_step": {"own_columns": False},
    "fold_rows": {"names": {"tuple": []}},
    "window_rows": {"periods": None, "gap": 0},
    "train_control": {"gap": None},
    "dataset": {"remarks": {"dict": []}, "time": None},
    "forest_classifier": {"shuffle_loss_": None},
    "forest_regressor": {"shuffle_loss_": None},
}


def _outcome(fields: Fields) -> Json:
    if fields["classes"]["tuple"]:
        return stored("class_outcome", fields | {"categorical": False, "ordered": False})
    return stored("number_outcome", fields | {"dated": False, "power": 0.0})


def _design(fields: Fields) -> Json:
    """It never learned a typical level. Averaged indicators are right for every linear model."""
    factors = fields.pop("factor_levels")["dict"]
    fields |= {"unseen": "missing" if fields["categories"] else "average", "sparse": False}
    if "built_" not in fields:
        return stored("design", fields)
    columns = [column["fields"] for column in fields["columns_"]["tuple"]]
    sizes = {column["name"]: len(column["levels"]["tuple"]) for column in columns}
    for block in fields["built_"]:
        for part in block["tuple"][1]["tuple"]:
            if n_levels := part["fields"]["n_levels"]:
                sizes[part["fields"]["variable"]["fields"]["label"]] = n_levels
    values = {label: list(range(n)) for label, n in sizes.items() if n} | dict(factors)
    levels = [[k, stored("formula_levels", {"values": v, "typical": 0})] for k, v in values.items()]
    learned = {"levels_": {"dict": levels}, "bands_": {"dict": []}, "left_out_": []}
    return stored("design", fields | learned | {"sparse_": False})


def _foreign_model(fields: Fields) -> Json:
    return stored("foreign_model", {k: v for k, v in fields.items() if k != "weight_keyword"})


REWRITTEN: dict[str, Callable[[Fields], Json]] = {
    "blend": lambda old: stored(
        "blend", {"members": old["members"], "member_weights": old["shares"]}
    ),
    "blend_member": _member,
    "chain": _chain,
    "design": _design,
    "foreign_model": _foreign_model,
    "held_out": _held_out,
    "outcome": _outcome,
    "trained_model": _trained_model,
}

"""The part of the upgrade from format 2 that concerns a trained model and its recipe."""

from __future__ import annotations

from collections.abc import Callable

from circumflex.storage.format_1 import Fields, Json, mapping, stored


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
            searched = stored(
                "auto", searched["fields"] | {"readable": readable, "offer_entries": None}
            )
        candidate = board["candidates"][board["chosen"]]
        old["recipe"], old["chosen"] = _recipes(searched, pipeline, candidate)
    old["estimates"] = stored("estimates", estimates)
    record = stored("record", old | {"shipped": {"foreign": {"part": "predictor"}}})
    return {"predictor": stored("table_predictor", shipped), "record": record}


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
}

"""Turns the JSON of an older model file into today's, before any object is built.

A change to the fields of a class that format 1 had needs an entry here. Nothing in this module
may import the classes, because it must keep working however they change.
"""

from collections.abc import Callable

from circumflex.core.fields import is_fitted_attribute
from circumflex.storage.format_1_engine import ENGINE, Fields, Json, stored

FORMAT = 2


#: By tag, the fields that format 2 added, each with the JSON that keeps an old model's behaviour.
#: One whose name ends with an underscore is given only to an object that was fitted.
ADDED: dict[str, Fields] = {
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


#: By tag, a function from an object's old fields to the JSON that takes the object's place,
#: usually `stored(tag, fields)`. The objects within those fields are upgraded already.
REWRITTEN: dict[str, Callable[[Fields], Json]] = {
    **ENGINE,
    "outcome": _outcome,
    "design": _design,
    "foreign_model": _foreign_model,
}


def upgrade(state: Json, from_format: int) -> Json:
    """`state`, the model.json of a file in `from_format`, as `FORMAT` has it."""
    return _from_format_1(state) if from_format == 1 else state


def _from_format_1(state: Json) -> Json:
    match state:
        case {"object": str(tag), "fields": dict(old)}:
            fields = {name: _from_format_1(value) for name, value in old.items()}
            fields = _added_to(tag, fields) | fields
            return REWRITTEN[tag](fields) if tag in REWRITTEN else stored(tag, fields)
        case dict():
            return {key: _from_format_1(value) for key, value in state.items()}
        case list():
            return [_from_format_1(item) for item in state]
    return state


def _added_to(tag: str, fields: Fields) -> Fields:
    fitted = any(map(is_fitted_attribute, fields))
    added = ADDED.get(tag, {}).items()
    return {name: value for name, value in added if fitted or not is_fitted_attribute(name)}

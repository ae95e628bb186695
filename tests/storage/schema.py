"""The model file's schema. `python -m tests.storage.schema` rewrites the two files that hold it."""

import importlib
import json
import pkgutil
from pathlib import Path

import circumflex
from circumflex.core.state import STORED_CLASSES, fields_of
from circumflex.storage.packing import MODULES

SCHEMA = Path(__file__).with_suffix(".json")


def our_stored_classes():
    for module in pkgutil.walk_packages(circumflex.__path__, "circumflex."):
        if module.name != "circumflex.__main__":
            importlib.import_module(module.name)
    found = sorted(STORED_CLASSES.items())
    return {tag: cls for tag, cls in found if cls.__module__.startswith("circumflex.")}


def declared_schema():
    return {
        tag: {
            name + "?" * (not field.required): field.type.name
            for name, field in sorted(fields_of(tag).items())
        }
        for tag in our_stored_classes()
    }


def declared_modules():
    return {tag: cls.__module__ for tag, cls in our_stored_classes().items()}


if __name__ == "__main__":
    lines = [f'"{tag}": {json.dumps(fields)}' for tag, fields in declared_schema().items()]
    SCHEMA.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    MODULES.write_text(json.dumps(declared_modules(), indent=0) + "\n")

"""The model file's schema. `python -m tests.storage.schema` rewrites schema.json."""

import json
from pathlib import Path

from circumflex.core.state import fields_of, stored_classes
from circumflex.storage.packing import import_stored_classes

SCHEMA = Path(__file__).with_suffix(".json")


def declared_schema():
    import_stored_classes()
    return {
        tag: {
            name + "?" * (not field.required): field.type.name
            for name, field in sorted(fields_of(tag).items())
        }
        for tag, cls in sorted(stored_classes().items())
        if cls.__module__.startswith("circumflex.")
    }


if __name__ == "__main__":
    lines = [f'"{tag}": {json.dumps(fields)}' for tag, fields in declared_schema().items()]
    SCHEMA.write_text("{\n" + ",\n".join(lines) + "\n}\n")

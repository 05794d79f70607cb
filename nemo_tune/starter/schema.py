"""The study file's JSON Schema, which gives editors completion.

pydantic describes the checked study. This adds the short forms in which people write it.
To write the copy in the docs again:

    python -m nemo_tune.starter.schema > docs/study.schema.json
"""

import json
import re
from collections.abc import Iterable
from typing import Any

from nemo_tune.frameworks.nemo.catalogue import recipe_names
from nemo_tune.space.knobs import KNOBS, Knob
from nemo_tune.spec import Spec
from nemo_tune.spec.gpus import GPU_NAMES

Schema = dict[str, Any]

_NULL: Schema = {"type": "null"}
_TEXT: Schema = {"type": "string"}
_SCALAR: Schema = {"type": ["string", "number", "boolean", "null"]}


def json_schema() -> Schema:
    schema = Spec.model_json_schema()
    sections = schema["$defs"]
    for section in (schema, *sections.values()):
        section.pop("title")
        section["properties"] = {
            name: _as_written(key) for name, key in section["properties"].items()
        }
    del schema["required"]  # the name is the file's by default
    del sections["Gpu"]["required"]  # a known GPU's name brings its figures

    cluster, workload = sections["Cluster"]["properties"], sections["Workload"]["properties"]
    _allow(schema["properties"]["cluster"], _TEXT | {"description": "A file with this section."})
    _allow(cluster["gpu"], _offer(GPU_NAMES))
    _allow(cluster["ssh"], _TEXT | {"description": "The login node's name."})
    _allow(workload["recipe"], _offer(recipe_names()))
    _allow(workload["model"], _TEXT)
    _allow(sections["Model"]["properties"]["config"], _TEXT)
    _allow(workload["data"], _offer(("mock", "squad")))
    schema["properties"]["space"]["anyOf"] = [{"$ref": "#/$defs/Space"}, _NULL]
    switch = {"anyOf": [{"type": "boolean"}, _any_case(("yes", "no", "on", "off"))]}
    sections |= {"Space": _space(), "switch": switch}
    sections |= {f"knob.{knob.name}": _knob(knob) for knob in KNOBS.values()}
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "nemo-tune study",
        **schema,
        **_only_known_knobs(),
    }


def schema_text() -> str:
    return _laid_out(json_schema()) + "\n"


def _laid_out(value: Any, indent: str = "") -> str:
    """JSON with a line for each key of the study, and not for each bracket."""
    if not isinstance(value, dict) or not any(isinstance(v, dict) for v in value.values()):
        return json.dumps(value)
    inner = indent + "  "
    lines = (f"{inner}{json.dumps(key)}: {_laid_out(item, inner)}" for key, item in value.items())
    return "{\n" + ",\n".join(lines) + f"\n{indent}}}"


def _as_written(key: Schema) -> Schema:
    """A key's schema as a choice of forms. Any key may be left empty."""
    about = {name: key[name] for name in ("description", "default") if key.get(name) is not None}
    if isinstance(about.get("default"), dict):
        del about["default"]  # an editor would fill in the whole section
    forms = [wider for form in key.get("anyOf", [key]) for wider in _forms(form)]
    forms = [form for form in forms if form != _NULL]
    return about | {"anyOf": [*forms, _NULL]}


def _forms(form: Schema) -> list[Schema]:
    form = {k: v for k, v in form.items() if k not in ("title", "description", "default")}
    if "enum" in form:
        return [_any_case(form["enum"])]
    if form.get("type") == "string":  # an account or a tag may look like a number
        return [{"type": ["string", "number", "boolean"]}]
    if form.get("type") == "array" and form.get("items"):  # or one value, or 1,2,4
        item = {"anyOf": _forms(form["items"])}
        return [{"type": "array", "items": item}, item, _TEXT | {"pattern": ","}]
    values = form.get("additionalProperties")
    if isinstance(values, dict):
        return [{"type": "object", "additionalProperties": {"anyOf": _forms(values)}}]
    return [form]


def _allow(key: Schema, form: Schema) -> None:
    key["anyOf"].insert(0, form)


def _offer(words: Iterable[str]) -> Schema:
    """Any text, with these words offered."""
    return {"anyOf": [{"enum": list(words)}, _TEXT]}


def _any_case(words: Iterable[str]) -> Schema:
    words = list(words)
    pattern = re.sub("[a-z]", lambda c: f"[{c[0]}{c[0].upper()}]", "|".join(words))
    return {"anyOf": [{"enum": words}, _TEXT | {"pattern": f"^({pattern})$"}]}


def _space() -> Schema:
    return {
        "type": "object",
        "properties": {
            name: {"$ref": f"#/$defs/knob.{knob.name}"}
            for knob in KNOBS.values()
            for name in (knob.name, *knob.aliases)
        },
        "additionalProperties": {"anyOf": [_SCALAR, {"type": "array"}]},
    }


def _only_known_knobs() -> Schema:
    """Only a command has knobs of its own. Any study has dotted paths and env.NAME."""
    names = [name for knob in KNOBS.values() for name in (knob.name, *knob.aliases)]
    known = {"propertyNames": {"anyOf": [{"enum": names}, {"pattern": r"[.\[]"}]}}
    return {
        "if": {"properties": {"workload": {"required": ["command"]}}},
        "else": {"properties": {"space": known}},
    }


def _knob(knob: Knob) -> Schema:
    kinds: dict[str, list[Schema]] = {
        "count": [{"type": "integer", "minimum": knob.least}],
        "switch": [{"$ref": "#/$defs/switch"}],
        "choice": [_offer(knob.choices)],  # they have other spellings too
        "text": [_TEXT, {"type": "array", "items": _TEXT}],
    }
    nothing = [_NULL, _any_case(["none"])] if knob.nullable else []
    value = {"anyOf": kinds[knob.kind] + nothing}
    auto = [_any_case(["auto"])] if knob.auto else []
    listed = [{"type": "array", "items": value, "minItems": 1}, _TEXT | {"pattern": "[, ]"}]
    ways = "A list, one value, or auto." if auto else "A list, or one value."
    return {
        "description": f"{ways} Sets {knob.nemo.path}." if knob.nemo else ways,
        "anyOf": [*auto, value, *listed],
    }


if __name__ == "__main__":
    print(schema_text(), end="")

"""The JSON Schema of a recipe file, for editors: the keys of `schema`, with the looser forms that the loader takes."""

from __future__ import annotations

import ast
import copy
import inspect
import itertools
import textwrap
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, models_json_schema
from pydantic_core.core_schema import ModelSchema

from edgedeploy.pipeline.targets import registry
from edgedeploy.recipe.schema import Settings
from edgedeploy.support.section import Section
from edgedeploy.tasks.task import kinds

Json = dict[str, Any]

_AXIS = r"\d+(:\d+:\d+)?"
_SHAPE_TEXT = {"type": "string", "pattern": rf"^\(?{_AXIS}(\s*[xX\u00d7*, ]\s*{_AXIS})*,?\)?$"}
_MAIN_KEY = "main key"  # carries Section.main_key out of the generator
_NOTES = ("description", "default")


def _docstrings(model: type) -> dict[str, str]:
    """Of each key. Pydantic can read them too, but does so at import, which would slow every command."""
    (definition,) = ast.parse(textwrap.dedent(inspect.getsource(model))).body
    found = {}
    for pair in itertools.pairwise(ast.iter_child_nodes(definition)):
        match pair:
            case ast.AnnAssign(target=ast.Name(id=key)), ast.Expr(value=ast.Constant(value=str(text))):
                found[key] = inspect.cleandoc(text)
    return found


class _Generator(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: object) -> bool:
        return False

    def model_schema(self, schema: ModelSchema) -> Json:
        section = super().model_schema(schema)
        for key, text in _docstrings(schema["cls"]).items():
            section["properties"][key]["description"] = text
        return section | {_MAIN_KEY: schema["cls"].main_key}


def json_schema() -> Json:
    options = {name: registry.backend(name).options for name in registry.backend_names()}
    common: list[type[Section]] = [Settings, *registry.family_keys()]
    models = [(model, "validation") for model in (*common, *options.values(), *kinds().values())]
    definitions = models_json_schema(models, schema_generator=_Generator)[1]["$defs"]  # type: ignore[arg-type]
    task = definitions["Task"]["properties"]
    for kind in kinds().values():
        for key, described in definitions.pop(kind.__name__)["properties"].items():
            task[key] = described | task.get(key, {})
    task["kind"] = {"enum": list(kinds()), "type": "string"}
    for section in definitions.values():
        section["properties"] = {key: _loosened(kind) for key, kind in section["properties"].items()}
        section.pop("required", None)  # a later layer may add what an earlier one lacks
    _allow(definitions["Input"]["properties"], "shape", _SHAPE_TEXT)
    _allow(definitions["Input"]["properties"], "image", {"type": "boolean"})
    _allow(definitions["Settings"]["properties"], "batch", {"type": "string", "pattern": r"^\d+:\d+:\d+$"})
    for name, section in list(definitions.items()):
        if key := section.pop(_MAIN_KEY):
            _allow(definitions, name, section["properties"][key])

    shared = {key: kind for model in common for key, kind in definitions.pop(model.__name__)["properties"].items()}
    overridable = {key: {"$ref": f"#/properties/{key}"} for key in shared if key != "source"}
    for name, model in options.items():
        keys = overridable | definitions.pop(model.__name__)["properties"]
        definitions[name] = {"type": ["object", "null"], "properties": keys, "additionalProperties": False}
    sections = {name: {"$ref": f"#/$defs/{profile.backend}"} for name, profile in registry.profiles().items()}
    targets = {
        "description": "For a backend or a device: any key but source, and the backend's own.",
        "type": ["object", "null"],
        "properties": sections,
        "additionalProperties": False,
    }
    entry = {key: {"$ref": f"#/properties/{key}"} for key in (*shared, "targets")}
    several = {
        "description": "Several models, by name. Each takes every key of a recipe, and keys at the top serve all.",
        "type": "object",
        "additionalProperties": {"type": ["object", "string"], "properties": entry, "additionalProperties": False},
    }
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "edgedeploy recipe",
        "type": "object",
        "properties": shared | {"targets": targets, "models": several},
        "oneOf": [{"required": ["source"]}, {"required": ["models"]}],
        "additionalProperties": False,
        "$defs": definitions,
    }


def _allow(holder: Json, key: str, form: Json) -> None:
    holder[key] = _either(holder[key], {name: part for name, part in form.items() if name not in _NOTES})


def _either(kind: Json, *forms: Json) -> Json:
    notes = {key: kind[key] for key in _NOTES if key in kind}
    rest = {key: part for key, part in kind.items() if key not in notes}
    return notes | {"anyOf": copy.deepcopy([*rest.get("anyOf", [rest]), *forms])}


def _loosened(kind: Json) -> Json:
    """A choice may be in capitals, and a list of one name or path may be that text alone."""
    forms: list[Json] = []
    for member in kind.get("anyOf", [kind]):
        if "enum" in member:
            forms.append({"enum": [str(choice).upper() for choice in member["enum"]]})
        elif member.get("items", {}).get("type") == "string":
            forms.append({"type": "string"})
    return _either(kind, *forms) if forms else kind

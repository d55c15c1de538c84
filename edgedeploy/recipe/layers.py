"""Adds layers up, and traces what is wrong with the sum back to the line or flag that said it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic import BaseModel, ValidationError

from edgedeploy.recipe.document import Place
from edgedeploy.recipe.shorthand import Key, Layer, dotted
from edgedeploy.support.errors import UsageError, did_you_mean

if TYPE_CHECKING:
    from pydantic_core import ErrorDetails

Model = TypeVar("Model", bound=BaseModel)

_WANTED = {
    "int": "a whole number",
    "float": "a number",
    "finite": "a finite number",
    "bool": "true or false",
    "string": "text",
    "path": "a path",
    "tuple": "a list",
    "list": "a list",
    "dict": "a mapping of names, as in {name: ...}",
    "model": "a mapping of keys, as in {key: ...}",
}


def merge(layers: Sequence[Layer]) -> dict[str, Any]:
    """Later wins. Mappings merge, anything else replaces, and null goes back to the default."""
    total: dict[str, Any] = {}
    for layer in layers:
        total = _merge(total, layer.data)
    return total


def _merge(under: Any, over: Any) -> Any:
    if not isinstance(over, dict):
        return over
    total = dict(under) if isinstance(under, dict) else {}
    for name, value in over.items():
        if value is None:
            total.pop(name, None)
        else:
            total[name] = _merge(total.get(name), value)
    return total


def place_of(key: Key, layers: Sequence[Layer]) -> Place:
    for length in range(len(key), -1, -1):
        for layer in reversed(layers):
            if key[:length] in layer.places:
                return layer.places[key[:length]]
    return Place("the recipe")


def validate(section: type[Model], layers: Sequence[Layer]) -> Model:
    data = _share(section, layers)
    try:
        return section.model_validate(data)
    except ValidationError as error:
        raise _explain(error.errors(), data, layers) from None


def validate_partly(section: type[BaseModel], layers: Sequence[Layer]) -> None:
    """Allows for keys that a later layer may still add."""
    data = _share(section, layers)
    try:
        section.model_validate(data)
    except ValidationError as error:
        incomplete = {_key(each, data)[:-1] for each in error.errors() if each["type"] == "missing"}
        wrong = [each for each in error.errors() if each["type"] != "missing" and _key(each, data) not in incomplete]
        if wrong:
            raise _explain(wrong, data, layers) from None


def _share(section: type[BaseModel], layers: Sequence[Layer]) -> dict[str, Any]:
    return {name: value for name, value in merge(layers).items() if name in section.model_fields}


def _key(error: ErrorDetails, data: Any) -> Key:
    """The error's location, without the names that pydantic gives to the members of a union."""
    key: list[str | int] = []
    for part in error["loc"][:-1] if error["type"] == "missing" else error["loc"]:
        if part in (data if isinstance(data, dict) else range(len(data)) if isinstance(data, list) else ()):
            key.append(part)
            data = data[part]
    return (*key, error["loc"][-1]) if error["type"] == "missing" else tuple(key)


def _explain(errors: Sequence[ErrorDetails], data: Any, layers: Sequence[Layer]) -> UsageError:
    # A union fails once for each member. The member that got furthest is the one that the user meant.
    first = _key(errors[0], data)
    related = [each for each in errors if _key(each, data)[: len(first)] == first]
    error = max(related, key=lambda each: (len(_key(each, data)), not each["type"].endswith("_type")))
    key = _key(error, data)
    name, place, kind = dotted(key), place_of(key, layers), error["type"]
    if kind == "missing":
        hint = "name the model, as in source: model.onnx" if key[0] == "source" else f"add {key[-1]}: ..."
        return place.error("missing-key", f"{name} is missing", hint)
    hint = "correct it; `edgedeploy schema` describes every key"
    if kind == "value_error":
        message, _, own_hint = str(error["ctx"]["error"]).partition("; ")
        return place.error("bad-value", f"{name}: {message}" if name else message, own_hint or hint)
    given = error["input"]
    if kind == "literal_error":
        choices = [each.strip("' ") for each in error["ctx"]["expected"].replace(" or ", ", ").split(",")]
        hint = did_you_mean(str(given).lower().replace("float", "fp").replace("half", "fp16"), choices)
    elif key[:1] == ("batch",) or "shape" in key:
        hint = "a size is a whole number from 1 up, or a range such as {min: 1, opt: 8, max: 32}"
    wanted = _WANTED.get(kind.partition("_")[0]) if kind.endswith(("_type", "_parsing", "_number")) else None
    rule = f"must be {wanted}" if wanted else error["msg"].replace("Input should", "must", 1)
    return place.error("bad-value", f"{name} {rule}, but is {_shown(given)}", hint)


def _shown(value: Any) -> str:
    if isinstance(value, dict | list):
        return "a mapping" if isinstance(value, dict) else f"a list of {len(value)}"
    return "empty" if value is None else f"'{str(value)[:80]}'"

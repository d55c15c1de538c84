"""Reads a recipe or a bare model, with its flags, and resolves it for a target."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from edgedeploy.contracts.family import Profile
from edgedeploy.pipeline.targets import registry
from edgedeploy.pipeline.targets.backend import Backend
from edgedeploy.recipe.document import Item, Place, parse, read_document, wrap
from edgedeploy.recipe.layers import merge, place_of, validate, validate_partly
from edgedeploy.recipe.schema import Settings, Source
from edgedeploy.recipe.shorthand import Key, Layer, keys_of, split_key, suggest
from edgedeploy.support.errors import UsageError, did_you_mean
from edgedeploy.support.section import Section

RECIPE_FILE = "recipe.yaml"
SUFFIXES = (".yaml", ".yml")


class _Auto(Section):
    auto: bool = False
    preset: str | Path | None = None


@dataclass(frozen=True)
class Resolved:
    settings: Settings
    profile: Profile
    backend: Backend[Any]
    options: Section  # the backend's own keys
    family_settings: Sequence[Section]  # the keys that families of devices add to every recipe


def _common_sections() -> list[type[Section]]:
    return [Settings, *registry.family_keys()]


def _common_keys() -> dict[str, Any]:
    return {name: kind for section in _common_sections() for name, kind in keys_of(section).items()}


@dataclass(frozen=True)
class _Part:
    """Keys that were written in one place: the top level, a `targets` section, or a flag."""

    items: Mapping[str, Item]
    place: Place
    base: Path
    target: str | None = None
    is_flag: bool = False
    depth: int = 0  # a model's own keys lie over those of the recipe that they serve

    def without(self, names: Sequence[str]) -> _Part:
        return replace(self, items={name: item for name, item in self.items.items() if name not in names})

    def layer(self, backend: Backend[Any] | None) -> Layer:
        keys, items = _common_keys(), self.items
        if self.target:
            del keys["source"]
        elif not self.is_flag:
            keys["targets"] = keys["models"] = Any  # for the hints alone
        if backend and (self.target or self.is_flag):
            keys |= keys_of(backend.options)
        elif self.is_flag:  # the target will decide which other keys exist
            items = {name: item for name, item in items.items() if name in keys}
        for name in items.keys() - keys.keys():
            self._refuse_misplaced(name, backend)
        layer = Layer(self.base, places={} if self.is_flag else {(): self.place})
        layer.data = layer.read(items, keys)
        return layer

    def _refuse_misplaced(self, name: str, backend: Backend[Any] | None) -> None:
        place = self.items[name].place
        if name == "source":
            raise place.error("unknown-key", "a target cannot have its own source", "write a recipe for each model")
        if name == "models":
            hint = "to change one model, use a key such as models.NAME.precision, or give that entry its own `targets`"
            raise place.error("unknown-key", "models can stand only at the top of a recipe file", hint)
        for owner in registry.backend_names():
            if name in registry.backend(owner).options.model_fields:
                message = f"'{name}' is a key of the {owner} backend"
                if backend and (self.target or self.is_flag):
                    message += f", not of {backend.name}"
                hint = f"write --set targets.{owner}.{name}=..." if self.is_flag else f"move it under targets.{owner}"
                raise place.error("unknown-key", message, hint)


@dataclass(frozen=True)
class Recipe:
    name: str  # for build/<name>/
    path: Path | None  # None for a bare model
    _parts: Sequence[_Part]
    _is_filled_in: bool = False  # by auto
    models: Mapping[str, Recipe] = field(default_factory=dict)  # where it has several, it is nothing but these
    is_a_model: bool = False  # of such a recipe

    @property
    def targets(self) -> list[str]:
        """The names that have a section under `targets`."""
        return list(dict.fromkeys(part.target for part in self._parts if part.target))

    @property
    def source(self) -> Source:
        return validate(Settings, [_only("source", layer) for layer in self._common()]).source

    def resolve(self, target: str) -> Resolved:
        if self.models:
            raise UsageError("several-models", f"{self.path} has several models", "name the source of one of them")
        profile = registry.profile(target)
        backend = registry.backend(profile.backend)
        layers = self._ready(self._with_implied(profile, backend))
        settings = validate(Settings, layers)
        _check_files(settings, layers, source=self.path is not None)
        if settings.crops and not self.is_a_model:
            hint = "write both models under `models:`, each with its name"
            raise place_of(("crops",), layers).error("bad-crops", "crops needs another model to find them", hint)
        of_families = tuple(validate(section, layers) for section in registry.family_keys())
        return Resolved(settings, profile, backend, validate(backend.options, layers), of_families)

    def written(self, target: str) -> dict[str, Any]:
        """The keys as they stand for a target, without defaults."""
        profile = registry.profile(target)
        return merge(self._with_implied(profile, registry.backend(profile.backend)))

    def over(self, assumed: Mapping[str, Any], *, complete: bool = True) -> Recipe:
        """With these keys beneath its own."""
        place = Place("what auto assumed")
        under = _Part(wrap(assumed, place).value, place, Path.cwd(), depth=-1)
        return replace(self, _parts=[under, *self._parts], _is_filled_in=complete)

    def given(self, keys: Mapping[str, Any], why: str) -> Recipe:
        """With these keys over its own, as flags would set them."""
        flags = [part for key, value in keys.items() for part in _flag(key, wrap(value, Place(why)))]
        return replace(self, _parts=[*self._parts, *flags])

    def place_of(self, key: Key, target: str) -> Place:
        profile = registry.profile(target)
        return place_of(key, self._layers(profile, registry.backend(profile.backend)))

    def _ready(self, layers: list[Layer]) -> list[Layer]:
        """A task may be partial until auto has filled it in."""
        if self._is_filled_in or not _asks_for_auto(layers):
            return layers
        return [Layer(each.base, {k: v for k, v in each.data.items() if k != "task"}, each.places) for each in layers]

    def _common(self) -> list[Layer]:
        return [part.layer(None) for part in self._parts if part.target is None]

    def _layers(self, profile: Profile, backend: Backend[Any], *, shared_flags: bool = True) -> list[Layer]:
        place = Place(f"the profile {profile.name}")
        defaults = _Part(wrap(profile.defaults, place).value, place, Path.cwd(), profile.name)
        order = {None: 0, profile.name: 2, profile.backend: 1}
        parts = [part for part in self._parts if part.target in order]
        parts.sort(key=lambda part: (1, 0, 0) if part.is_flag else (0, part.depth, order[part.target]))
        return [part.layer(backend if shared_flags or part.target else None) for part in [defaults, *parts]]

    def _with_implied(self, profile: Profile, backend: Backend[Any]) -> list[Layer]:
        """A family's keys may imply a task, which lies beneath the recipe's own unless that states its kind."""
        layers = self._layers(profile, backend)
        if "kind" in merge(layers).get("task", {}):
            return layers
        place = Place("the task that the recipe implies")
        implied = (wrap(validate(section, layers).implied_keys(), place) for section in registry.family_keys())
        return [*(_Part(keys.value, place, Path.cwd()).layer(None) for keys in implied), *layers]

    def _check(self) -> None:
        """Finds mistakes in every section, whichever target is built today."""
        common = self._ready(self._common())
        for section in _common_sections():
            validate_partly(section, common)
        for target in self.targets:
            profile = registry.profile(target)
            backend = registry.backend(profile.backend)
            layers = self._ready(self._layers(profile, backend, shared_flags=False))
            for section in (*_common_sections(), backend.options):
                validate_partly(section, layers)


def _asks_for_auto(layers: Sequence[Layer]) -> bool:
    keys = validate(_Auto, layers)
    return keys.auto or keys.preset is not None


def load_recipe(
    source: str | Path, *, inputs: Sequence[str] = (), sets: Sequence[str] | Mapping[str, Any] = ()
) -> Recipe:
    """`inputs` are --input flags. `sets` are --set flags, or dotted keys with their values."""
    path = _recipe_file(str(source))
    if path is None:
        place = Place("the command line")
        parts = [_Part({"source": Item(str(source), place)}, place, Path.cwd())]
    else:
        parts = _file_parts(path)
    if isinstance(sets, Mapping):
        flags = [(key, wrap(value, Place(f"the setting {key}"))) for key, value in sets.items()]
    else:
        flags = list(map(_set_flag, sets))
    if "models" in parts[0].items:
        if inputs:
            hint = f"write --set models.NAME.inputs.{inputs[0].replace('=', '.shape=')}"
            raise UsageError("bad-flag", f"--input {inputs[0]} does not say which of the models it is for", hint)
        return Recipe(_name(str(path)), path, parts, models=_models(path, parts, flags))
    parts += [part for flag in flags for part in _flag(*flag)]
    recipe = Recipe(_name(str(path or source)), path, [*parts, *map(_input_flag, inputs)])
    recipe._check()
    return recipe


def _models(path: Path | None, top: Sequence[_Part], flags: Sequence[tuple[str, Item]]) -> dict[str, Recipe]:
    listed, example = top[0].items["models"], "write models: {NAME: {source: FILE}}, with an entry for each"
    if not isinstance(listed.value, dict) or not listed.value:
        raise listed.place.error("bad-value", "models must map each model's name to its keys", example)
    own_flags: dict[str | None, list[_Part]] = {name: [] for name in (None, *listed.value)}
    for key, item in flags:
        scope = re.match(r"models\.([^.]+)\.", key)
        if scope and scope[1] not in own_flags:
            raise item.place.error(
                "unknown-model", f"there is no model '{scope[1]}'", suggest(scope[1], [*listed.value])
            )
        own_flags[scope[1] if scope else None] += _flag(key.removeprefix(scope[0] if scope else ""), item)
    common = [top[0].without(["models"]), *top[1:], *own_flags[None]]
    if source := next((part.items["source"] for part in common if "source" in part.items), None):
        raise source.place.error("unknown-key", "each of the models has its own source", "move it into an entry")
    models: dict[str, Recipe] = {}
    for name, entry in listed.value.items():
        if not re.fullmatch(r"\w[\w-]{0,63}", name) or name.casefold() in map(str.casefold, models):
            hint = "use letters, digits, _ and -, and let the names differ by more than their case"
            raise entry.place.error("bad-value", f"'{name}' cannot name a model's folder", hint)
        own = [*_entry_parts(entry, top[0].base), *own_flags[name]]
        is_later = any("crops" in part.items for part in own)
        shared = [part.without(["track", "locate", "size"] if is_later else []) for part in common]
        models[name] = Recipe(name, path, [*shared, *own], is_a_model=True)
        models[name]._check()
    return models


def _entry_parts(entry: Item, base: Path) -> list[_Part]:
    """An entry's source may be a recipe, whose keys then lie beneath the entry's."""
    items = dict(entry.value) if isinstance(entry.value, dict) else {"source": entry}
    named = items["source"].value if "source" in items else None
    is_a_path = isinstance(named, str) and "://" not in named
    inner = _recipe_file(str(base / os.path.expanduser(named.replace("\\", "/")))) if is_a_path and named else None
    beneath = _file_parts(inner) if inner else []
    if inner:
        del items["source"]
    parts = [replace(part, depth=1) for part in beneath]
    parts += [replace(part, depth=2) for part in _parts_of(items, entry.place, base)]
    if nested := next((part.items["models"] for part in parts if "models" in part.items), None):
        raise nested.place.error("unknown-key", "a model cannot hold others", "list them all in the outer `models:`")
    return parts


def _recipe_file(source: str) -> Path | None:
    if "://" in source:
        return None
    path = Path(os.path.expanduser(source))
    if path.suffix.lower() in SUFFIXES:
        return path
    return path / RECIPE_FILE if os.path.isfile(path / RECIPE_FILE) and not any(path.glob("saved_model.pb*")) else None


def _name(source: str) -> str:
    remote = source.partition("://")[2].split("/")
    path = Path(os.path.abspath(source))
    name = path.name if os.path.isdir(path) else path.stem
    if len(remote) > 1 and (len(remote) == 2 or name == "model"):
        name = remote[1].partition("@")[0]
    elif name == "recipe" or path.name in ("saved_model.pb", "saved_model.pbtxt"):
        name = path.parent.name
    return name.strip(".") or "model"


def _file_parts(path: Path) -> list[_Part]:
    root, base = read_document(path), path.absolute().parent
    if not isinstance(root.value, dict):
        message = "the recipe is empty" if root.value is None else "a recipe is a mapping of keys to values"
        raise root.place.error("recipe-syntax", message, "start with a line such as source: model.onnx")
    return _parts_of(root.value, Place(str(path)), base)


def _parts_of(items: Mapping[str, Item], place: Place, base: Path) -> list[_Part]:
    sections = _sections(items["targets"], base, is_flag=False) if "targets" in items else []
    return [_Part(items, place, base).without(["targets"]), *sections]


def _sections(targets: Item, base: Path, *, is_flag: bool) -> list[_Part]:
    example = "write targets: {NAME: {KEY: VALUE}}, and choose what to build with --target"
    if not isinstance(targets.value, dict | None):
        raise targets.place.error("bad-value", "targets must map a target's name to its keys", example)
    parts = []
    for name, section in (targets.value or {}).items():
        if name not in registry.backend_names() and name not in registry.profiles():
            hint = suggest(_backend_called(name) or name, list(registry.profiles()))
            raise section.place.error("unknown-target", f"there is no target '{name}'", hint)
        if not isinstance(section.value, dict | None):
            raise section.place.error("bad-value", f"targets.{name} must be a mapping of keys", example)
        parts.append(_Part(section.value or {}, section.place, base, name, is_flag))
    return parts


def _backend_called(word: str) -> str | None:
    return next((name for name in registry.backend_names() if word.lower() in registry.backend(name).other_names), None)


def _set_flag(text: str) -> tuple[str, Item]:
    key, equals, value = text.partition("=")
    if not equals:
        raise UsageError("bad-flag", f"--set {text} has no value", "write --set KEY=VALUE, as in --set precision=fp32")
    return key.strip(), parse(value, f"--set {text}", numbered=False)


def _flag(key: str, item: Item) -> list[_Part]:
    scope = re.match(r"targets\.[^.]+\.", key)
    prefix = scope[0] if scope else ""
    names = [*prefix.split(".")[:-1], *split_key(key.removeprefix(prefix), _common_keys())]
    if not names:
        raise item.place.error("bad-flag", "the key is missing", "write --set KEY=VALUE")
    for name in reversed(names):
        item = Item({name: item}, item.place)
    if names[0] == "targets":
        return _sections(item.value["targets"], Path.cwd(), is_flag=True)
    if names[0] == "models":
        hint = "in a recipe with `models:`, write --set models.NAME.KEY=VALUE"
        raise item.place.error("bad-flag", "this names no key of one of several models", hint)
    return [_Part(item.value, item.place, Path.cwd(), is_flag=True)]


def _input_flag(text: str) -> _Part:
    name, _, shape = text.rpartition("=")
    if not name.strip() or not shape.strip():
        hint = "write --input NAME=1x3x224x224; `edgedeploy inspect MODEL` lists the names"
        raise UsageError("bad-flag", f"--input {text} needs an input's name and its shape", hint)
    place = Place(f"--input {text}")
    return _Part(wrap({"inputs": {name.strip(): {"shape": shape}}}, place).value, place, Path.cwd(), is_flag=True)


def _only(name: str, layer: Layer) -> Layer:
    return Layer(layer.base, {key: value for key, value in layer.data.items() if key == name}, layer.places)


def _check_files(settings: Settings, layers: Sequence[Layer], *, source: bool) -> None:
    named: dict[Key, Sequence[Path]] = {
        ("source", "path"): [Path(settings.source.path)] if source and "://" not in settings.source.path else [],
        ("source", "op_libraries"): settings.source.op_libraries,
        ("source", "modules"): settings.source.modules,
        ("samples",): settings.samples,
        ("preset",): [settings.preset] if isinstance(settings.preset, Path) else [],
        ("rules",): settings.rules,
        ("custom_ops",): settings.custom_ops,
    }
    for key, paths in named.items():
        for path in paths:
            if not os.path.exists(path):
                beside = sorted(os.listdir(path.parent)) if os.path.isdir(path.parent) else []
                hint = did_you_mean(path.name, beside)
                if not hint.startswith("did"):
                    hint = "paths in a recipe are relative to the recipe, and those in flags to the working directory"
                raise place_of(key, layers).error("missing-file", f"{key[0]} names {path}, which does not exist", hint)

"""Reads a recipe or a bare model, with its flags, and resolves it for a target."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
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

    def layer(self, backend: Backend[Any] | None) -> Layer:
        keys, items = _common_keys(), self.items
        if self.target:
            del keys["source"]
        elif not self.is_flag:
            keys["targets"] = Any  # for the hints alone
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

    @property
    def targets(self) -> list[str]:
        """The names that have a section under `targets`."""
        return list(dict.fromkeys(part.target for part in self._parts if part.target))

    @property
    def source(self) -> Source:
        return validate(Settings, [_only("source", layer) for layer in self._common()]).source

    def resolve(self, target: str) -> Resolved:
        profile = registry.profile(target)
        backend = registry.backend(profile.backend)
        layers = self._ready(self._with_implied(profile, backend))
        settings = validate(Settings, layers)
        _check_files(settings, layers, source=self.path is not None)
        of_families = tuple(validate(section, layers) for section in registry.family_keys())
        return Resolved(settings, profile, backend, validate(backend.options, layers), of_families)

    def written(self, target: str) -> dict[str, Any]:
        """The keys as they stand for a target, without defaults."""
        profile = registry.profile(target)
        return merge(self._with_implied(profile, registry.backend(profile.backend)))

    def over(self, assumed: Mapping[str, Any], *, complete: bool = True) -> Recipe:
        """With these keys beneath its own."""
        place = Place("what auto assumed")
        under = _Part(wrap(assumed, place).value, place, Path.cwd())
        return Recipe(self.name, self.path, [under, *self._parts], complete)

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
        parts.sort(key=lambda part: 3 if part.is_flag else order[part.target])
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
        parts += [part for key, value in sets.items() for part in _flag(key, wrap(value, Place(f"the setting {key}")))]
    else:
        parts += [part for text in sets for part in _set_flag(text)]
    recipe = Recipe(_name(str(path or source)), path, [*parts, *map(_input_flag, inputs)])
    recipe._check()
    return recipe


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
    items = dict(root.value)
    targets = items.pop("targets", None)
    return [_Part(items, Place(str(path)), base), *(_sections(targets, base, is_flag=False) if targets else [])]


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


def _set_flag(text: str) -> list[_Part]:
    key, equals, value = text.partition("=")
    if not equals:
        raise UsageError("bad-flag", f"--set {text} has no value", "write --set KEY=VALUE, as in --set precision=fp32")
    return _flag(key.strip(), parse(value, f"--set {text}", numbered=False))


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

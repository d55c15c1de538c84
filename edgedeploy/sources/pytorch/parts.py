"""Finds the part of a PyTorch module that `source.part` names, in the worker."""

from __future__ import annotations

import contextlib
import difflib
import inspect
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from ..refusal import Refusal

# Any method can be a part. These are the ones to offer, among the hundreds that a module has.
_TOWER_METHOD = re.compile(r"get_\w+_features|encode(_\w+)?")
_OTHER_METHOD = re.compile(r"forward_(features|head)|decode(_\w+)?")
_LISTED = 24


@dataclass(frozen=True)
class Part:
    module: Any
    method: str = "forward"

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return (self.module if self.method == "forward" else getattr(self.module, self.method))(*arguments, **keywords)

    def arguments(self) -> tuple[list[str], list[str]]:
        """Those that it needs, and all of them. Where all have a default, it needs the first."""
        parameters = inspect.signature(getattr(self.module, self.method)).parameters.values()
        plain = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
        names = [each.name for each in plain]
        return [each.name for each in plain if each.default is each.empty] or names[:1], names


def _submodules(model: Any) -> dict[str, Any]:
    """By their dotted paths, from the top down. A mere list of modules cannot run."""
    found = sorted(model.named_modules(remove_duplicate=False), key=lambda each: each[0].count("."))
    return {path: each for path, each in found if path and type(each).forward is not torch.nn.Module.forward}


def _methods(model: Any, pattern: re.Pattern[str]) -> list[str]:
    return [name for name in dir(type(model)) if pattern.fullmatch(name) and callable(getattr(type(model), name))]


def find_part(model: Any, name: str | None) -> Part:
    """A submodule's path, or the end of just one; or a method of the model or of a submodule."""
    if name is None:
        return Part(model)
    modules, (path, _, method) = _submodules(model), name.rpartition(".")
    if name in modules:
        return Part(modules[name])
    owner = modules.get(path) if path else model
    is_own = method == "forward" or not hasattr(torch.nn.Module, method)
    if is_own and inspect.ismethod(getattr(owner, method, None)) and Part(owner, method).arguments()[1]:
        return Part(owner, method)
    ends = [each for each in modules if each.endswith(f".{name}")]
    if len(ends) == 1:
        return Part(modules[ends[0]])
    every = [*_methods(model, _TOWER_METHOD), *_methods(model, _OTHER_METHOD), *modules]
    near = [f"did you mean '{each}'? Otherwise " for each in difflib.get_close_matches(name, every, 1) if not ends]
    choices = ends or every
    hint = f"{''.join(near)}choose from {', '.join(choices[:_LISTED])}{', ...' if choices[_LISTED:] else ''}"
    fault = f"several parts whose paths end in '{name}'" if ends else f"no part '{name}'"
    raise Refusal("unknown-part", f"the model has {fault}", hint, usage=True)


@contextlib.contextmanager
def offering_parts(model: Any, chosen: str | None) -> Iterator[None]:
    """Where a model of several towers lacks an input or does not run, one tower is often all that is wanted."""
    try:
        yield
    except Refusal as refusal:
        modules = _submodules(model)
        encoders = [path for path in modules if path.endswith("encoder") and f"{path[:-7]}decoder" in modules]
        towers = [*_methods(model, _TOWER_METHOD), *encoders[:1]]
        if towers and chosen is None and refusal.data["code"] in ("dynamic-shape", "no-reference"):
            flags = " or ".join(f"--set source.part={each}" for each in towers)
            refusal.data["hint"] += f"; or build one part of the model, with {flags}"
        raise


def shape_inside(model: Any, part: Part, example: Any) -> list[int] | None:
    """Of the first tensor that a submodule gets when the whole model runs."""
    seen: list[Any] = []
    with part.module.register_forward_pre_hook(lambda _, given: seen.extend(given[:1])), torch.no_grad():
        model.eval()(example)
    return list(seen[0].shape) if seen and isinstance(seen[0], torch.Tensor) else None

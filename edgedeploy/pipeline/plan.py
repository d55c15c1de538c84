"""The Plan: the steps of one conversion, in one vocabulary for every backend, each with its cache key."""

from __future__ import annotations

import hashlib
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from edgedeploy import extras, sources
from edgedeploy._version import __version__
from edgedeploy.hashing import value_hash
from edgedeploy.recipe.load import Resolved


@dataclass(frozen=True)
class Step:
    name: str
    summary: str
    settings: Mapping[str, Any]
    tools: Mapping[str, str]
    key: str  # chains the settings, the content of the files that they name, the tools and the key before


@dataclass(frozen=True)
class Plan:
    name: str
    target: str
    steps: tuple[Step, ...]

    def key(self, step: str = "verify") -> str:
        return next(each.key for each in self.steps if each.name == step)

    @property
    def tools(self) -> dict[str, str]:
        return {name: version for step in self.steps for name, version in step.tools.items()}


@cache
def code_version(package: str) -> str:
    """Of the files themselves, since an install from git changes without a new version number."""
    root = Path(sys.modules[package].__file__ or "")
    tree = os.walk(root.parent) if root.name == "__init__.py" else [(str(root.parent), [], [root.name])]
    digest = hashlib.sha256()
    for folder, _, names in sorted(tree):  # with no Path objects, since every rebuild waits for this
        for name in sorted(names) if not folder.endswith("__pycache__") else ():
            with open(os.path.join(folder, name), "rb", buffering=0) as file:
                digest.update(name.encode() + file.readall())
    return digest.hexdigest()[:12]


def import_request(resolved: Resolved) -> sources.Request:
    settings = resolved.settings
    old = {new: name for name, new in settings.rename.items()}
    inputs = {old.get(name, name): entry for name, entry in settings.inputs.items()}
    return sources.Request(
        outputs=settings.outputs and tuple(old.get(name, name) for name in settings.outputs),
        frozen={name: entry.value for name, entry in inputs.items() if entry.value is not None},
        ranks={name: len(entry.shape) for name, entry in inputs.items() if entry.shape is not None},
        custom_ops=settings.custom_ops,
    )


def _launchers(definitions: Sequence[Path]) -> list[Path]:
    """The CUDA files that custom operators name. Finding them loads the definitions, which is slow."""
    if not definitions:
        return []
    from edgedeploy.custom import launcher_files

    return [file for definition in definitions for file in launcher_files(definition)]


def make_plan(name: str, resolved: Resolved, located: sources.Located) -> Plan:
    settings, backend = resolved.settings, resolved.backend
    everything = settings.model_dump()
    steps: list[Step] = []

    def add(step: str, summary: str, keys: str, tools: Mapping[str, str], hidden: object = None, **more: Any) -> None:
        chosen = {key: everything[key] for key in keys.split()} | more
        key = value_hash([steps[-1].key if steps else None, step, chosen, tools, hidden])
        steps.append(Step(step, summary, chosen, tools, key))

    request = import_request(resolved)
    libraries = {name: extras.version(name) or "" for name in ("onnx", "onnxruntime", "numpy")}
    add(
        "import",
        f"read the {located.kind.replace('_', ' ')} source as ONNX",
        "custom_ops",
        {"edgedeploy": f"{__version__}+{code_version('edgedeploy')}", **libraries, **sources.tool_versions(located)},
        [sources.fingerprint(located), settings.source.allow_code, request.ranks],
        signature=settings.source.signature,
        outputs=request.outputs,
        frozen=request.frozen,
    )
    has_images = any(entry.image for entry in settings.inputs.values())
    frame = {"frame": backend.frame.model_dump()} if has_images else {}
    add("normalise", "fix shapes, fold constants, unroll loops, bake in images", "rename inputs batch", {}, **frame)
    package = type(backend).__module__.partition(".")[0]
    tools = {package: code_version(package), **backend.toolchain(resolved.options)}
    options = resolved.options.model_dump()
    add("legalise", f"rewrite what {backend.name} cannot run", "opset nms rules", tools, options, backend=backend.name)
    add("split", "move a tail that stays illegal to the host", "split", {})
    add("precision", f"make the graph hold in {settings.precision}", "precision samples tolerance task", {})
    add("compile", "run the vendor's compiler", "", {}, _launchers(settings.custom_ops), **options)
    add("verify", "compare each level with the source's own runtime", "head", {}, [name, resolved.profile.name])
    return Plan(name, resolved.profile.name, tuple(steps))

"""The Plan: the program of one build, in one vocabulary for every backend. runner.py executes it."""

from __future__ import annotations

import hashlib
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from edgedeploy import sources
from edgedeploy._version import __version__
from edgedeploy.contracts.manifest import Manifest
from edgedeploy.pipeline.assumptions import Assumptions
from edgedeploy.pipeline.recipes import Resolved
from edgedeploy.support import extras
from edgedeploy.support.hashing import value_hash


@dataclass(frozen=True)
class Step:
    """steps.py has the function of each name."""

    name: str
    summary: str
    settings: Mapping[str, Any]
    tools: Mapping[str, str]
    key: str  # chains the settings, the content of the files that they name, the tools and the key before
    needs: tuple[str, ...]  # the steps whose results it takes
    shared: bool  # no target bears on it, so builds that run together compute it once


@dataclass(frozen=True)
class Plan:
    name: str
    recipe: Resolved
    source: sources.Located
    steps: tuple[Step, ...]
    like: Manifest | None = None  # the build that the source, its portable.onnx, came from; its contract is kept
    stand_in: int | None = None  # a size for the axes that the recipe leaves open
    assumed: Assumptions = field(default_factory=Assumptions)  # by auto; its keys are in `recipe` already
    keeps_rounding: bool = False  # of a quantised source, after a first run has shown that it matters
    may_shortlist: bool = True  # the boxes for NMS on the host, unless a first run has failed with that
    all_in_fp32: bool = False  # after a first run in which the vendor's own rounding has missed the tolerance

    @property
    def target(self) -> str:
        return self.recipe.profile.name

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
                digest.update(os.fsencode(name) + file.readall())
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
        shapes={name: entry.shape for name, entry in inputs.items() if entry.shape is not None},
    )


def _launchers(definitions: Sequence[Path]) -> list[Path]:
    """The CUDA files that custom operators name. Finding them loads the definitions, which is slow."""
    if not definitions:
        return []
    from edgedeploy.custom import launcher_files

    return [file for definition in definitions for file in launcher_files(definition)]


def make_plan(
    name: str,
    recipe: Resolved,
    source: sources.Located,
    like: Manifest | None = None,
    stand_in: int | None = None,
    assumed: Assumptions | None = None,
) -> Plan:
    """The whole order of a build."""
    settings, backend, request = recipe.settings, recipe.backend, import_request(recipe)
    values, options = settings.model_dump(), recipe.options.model_dump()
    of_families = {key: value for section in recipe.family_settings for key, value in section.model_dump().items()}
    steps: list[Step] = []
    assumed = assumed or Assumptions()
    form = assumed.form and [assumed.form, code_version(assumed.form.partition(".")[0]), values["task"]]

    def keys(names: str) -> dict[str, Any]:
        return {key: values[key] for key in names.split()}

    def add(
        step: str,
        summary: str,
        chosen: Mapping[str, Any],
        *,
        needs: str = "",
        tools: Mapping[str, str] | None = None,
        hidden: object = None,  # also decides the result, and is not worth printing
        shared: bool = False,
    ) -> None:
        key = value_hash([steps[-1].key if steps else None, step, chosen, tools, hidden])
        steps.append(Step(step, summary, chosen, tools or {}, key, tuple(needs.split()), shared))

    shapes = repr(request.shapes) if source.kind in sources.SIZED_KINDS else None
    frame = {"frame": backend.frame.model_dump()} if any(entry.image for entry in settings.inputs.values()) else {}
    add(
        "import",
        f"read the {source.kind.replace('_', ' ')} source as ONNX",
        keys("custom_ops")
        | {"signature": settings.source.signature, "outputs": request.outputs, "frozen": request.frozen},
        tools=_core_tools() | sources.tool_versions(source),
        hidden=[sources.fingerprint(source), settings.source.allow_code, request.ranks, shapes],
        shared=True,
    )
    add(
        "normalise",
        "fix shapes, fold constants, unroll loops, bake in images",
        keys("rename inputs batch") | frame | settings.nms.edits,
        needs="import",
        hidden=stand_in,
        shared=True,
    )
    add(
        "legalise",
        f"rewrite what {backend.name} cannot run",
        keys("opset nms rules") | {"backend": backend.name},
        needs="normalise",
        tools=_backend_tools(recipe),
        hidden=[options, settings.split, form],
    )
    add("split", "move a tail that stays illegal to the host", keys("split"), needs="legalise")
    add(
        "precision",
        f"make the graph hold in {settings.precision} on the samples",
        keys("precision samples tolerance task"),
        hidden=like and like.key,
        needs="normalise split",
    )
    add(
        "compile",
        "run the vendor's compiler",
        options,
        needs="normalise precision",
        hidden=_launchers(settings.custom_ops),
    )
    add(
        "verify",
        "compare what it made with the source's own runtime",
        of_families,
        needs="import normalise precision compile",
        hidden=[name, recipe.profile.name, assumed.notes, assumed.warnings],
    )
    return Plan(name, recipe, source, tuple(steps), like, stand_in, assumed)


def _core_tools() -> dict[str, str]:
    libraries = {name: extras.version(name) or "" for name in ("onnx", "onnxruntime", "numpy")}
    return {"edgedeploy": f"{__version__}+{code_version('edgedeploy')}", **libraries}


def _backend_tools(recipe: Resolved) -> dict[str, str]:
    package = type(recipe.backend).__module__.partition(".")[0]
    return {package: code_version(package), **recipe.backend.toolchain(recipe.options)}

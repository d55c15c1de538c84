"""The Plan: the program of one build, in one vocabulary for every backend. runner.py executes it."""

from __future__ import annotations

import hashlib
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from edgedeploy import sources
from edgedeploy._version import __version__
from edgedeploy.contracts.manifest import Manifest
from edgedeploy.pipeline.targets import registry
from edgedeploy.pipeline.targets.recipes import Recipe, Resolved
from edgedeploy.sources.locating.companions import companion_files
from edgedeploy.support import extras
from edgedeploy.support.hashing import value_hash

# Each is a slower way to do a step. The runner takes it, once, after an error that it may avoid.
FALLBACKS = {
    "no_parser_head": "leave the decoding to the host, if the device cannot make what its parser reads",
    "keep_rounding": "round as a quantised source does, if its results depend on that",
    "no_shortlist": "send all the scores to the host's NMS, if a shortlist changes the results",
    "all_in_fp32": "compute in FP32, if the vendor's own rounding misses the tolerance",
    "judge_what_is_read": "judge only the numbers that the task reads, if rounding takes others past the tolerance",
    "search_every_sample": "look for a miscompiled node on every sample, if the artifact fails verification",
}


@dataclass(frozen=True)
class Step:
    """runner.py has the function of each name."""

    name: str
    summary: str
    settings: Mapping[str, Any]
    tools: Mapping[str, str]
    key: str  # covers the settings, the content of the files that they name, the tools, the fallbacks and its needs
    needs: tuple[str, ...]  # the steps whose results it takes
    shared: bool  # no target bears on it, so builds that run together compute it once
    fallbacks: tuple[str, ...]


@dataclass(frozen=True)
class Plan:
    written: Recipe
    recipe: Resolved  # as written; `recognise` adds what `auto` finds
    source: sources.Located
    steps: tuple[Step, ...]
    like: Manifest | None = None  # the build that the source, its portable.onnx, came from; its contract is kept
    stand_in: int | None = None  # for `check`: a size for the axes that the recipe leaves open
    out: Path | None = None  # where `publish` puts the build

    @property
    def name(self) -> str:
        return self.written.name

    @property
    def target(self) -> str:
        return self.recipe.profile.name

    def key(self, step: str = "publish") -> str:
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
    written: Recipe, recipe: Resolved, source: sources.Located, like: Manifest | None, stand_in: int | None
) -> Plan:
    """The whole order of a build."""
    settings, backend, target = recipe.settings, recipe.backend, recipe.profile.name
    values, options = settings.model_dump(), recipe.options.model_dump()
    of_families = {key: value for section in recipe.family_settings for key, value in section.model_dump().items()}
    heads = registry.parser_heads(target) if settings.auto else []
    offered = {"keep_rounding", *backend.fallbacks, *(["no_parser_head"] if heads else [])}
    offered |= {"judge_what_is_read"} if settings.samples and (settings.task or settings.auto) else set()
    steps: dict[str, Step] = {}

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
        fallbacks: str = "",
    ) -> None:
        own = tuple(name for name in fallbacks.split() if name in offered)
        key = value_hash([[steps[name].key for name in needs.split()], step, chosen, tools, hidden, own])
        steps[step] = Step(step, summary, chosen, tools or {}, key, tuple(needs.split()), shared, own)

    frame = {"frame": backend.frame.model_dump()} if any(entry.image for entry in settings.inputs.values()) else {}
    only = {"task": values["task"]} if settings.task and settings.task.only else {}
    model = keys("rename inputs batch") | frame | settings.nms.edits | only
    stated = [entry.image and sorted(entry.image.model_fields_set) for entry in settings.inputs.values()]
    said = written.written(target) if settings.auto or settings.size else {}
    probed = [said.get("task"), said.get("inputs"), backend.frame.model_dump(), settings.samples, stand_in]
    request = import_request(recipe)
    add(
        "import",
        f"read the {source.kind.replace('_', ' ')} source as ONNX",
        keys("custom_ops")
        | {"signature": settings.source.signature, "part": settings.source.part}
        | {"outputs": request.outputs, "frozen": request.frozen},
        tools=_core_tools() | sources.tool_versions(source),
        hidden=[sources.fingerprint(source), settings.source.allow_code, request.key(source.kind)],
        shared=True,
    )
    add(
        "recognise",
        "with auto or a preset, find the size, preprocessing and task that the recipe leaves out",
        {"auto": settings.auto or None, "preset": settings.preset, "size": settings.size},
        needs="import",
        hidden=(settings.auto or settings.size) and [model, probed, companion_files(source)],
        shared=True,
    )
    add(
        "normalise",
        "fix shapes, fold constants, unroll loops, bake in images",
        model,
        needs="recognise",
        hidden=[stand_in, stated],
        shared=True,
    )
    add(
        "decode",
        "write the task's decoding as a graph, and join it to the model if that is asked for",
        keys("task") | of_families,
        needs="normalise",
        hidden=[
            (settings.task or settings.auto)
            and [settings.samples, values["nms"], backend.wants_decoding(recipe.options)],
            [(name, code_version(name.partition(".")[0])) for name in heads],
        ],
        fallbacks="no_parser_head",
    )
    add(
        "legalise",
        f"rewrite what {backend.name} cannot run",
        keys("opset nms rules") | {"backend": backend.name},
        needs="decode",
        tools=_backend_tools(recipe),
        hidden=[options, settings.split],
        fallbacks="keep_rounding no_shortlist",
    )
    add("split", "move a tail that stays illegal to the host", keys("split"), needs="decode legalise")
    add("reference", "run the source in its own runtime", keys("samples"), needs="normalise")
    add(
        "precision",
        f"make the graph hold in {settings.precision} on the samples",
        keys("precision tolerance" + " calibration" * (settings.precision == "int8")),
        hidden=like and like.key,
        needs="normalise decode split reference",
        fallbacks="all_in_fp32 judge_what_is_read",
    )
    add(
        "compile",
        "run the vendor's compiler",
        options,
        needs="normalise precision",
        hidden=_launchers(settings.custom_ops),
        fallbacks="search_every_sample",
    )
    add("verify", "compare what it made with the reference", {}, needs="precision compile")
    add(
        "publish",
        "write the build folder",
        {key: value for key, value in keys("crops track locate").items() if value},
        needs="normalise decode precision compile verify",
        hidden=[written.name, target],
    )
    return Plan(written, recipe, source, tuple(steps.values()), like, stand_in)


def _core_tools() -> dict[str, str]:
    libraries = {name: extras.version(name) or "" for name in ("onnx", "onnxruntime", "numpy")}
    return {"edgedeploy": f"{__version__}+{code_version('edgedeploy')}", **libraries}


def _backend_tools(recipe: Resolved) -> dict[str, str]:
    package = type(recipe.backend).__module__.partition(".")[0]
    return {package: code_version(package), **recipe.backend.toolchain(recipe.options)}

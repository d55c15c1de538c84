"""What the steps of a Plan take and give. Each is frozen, so builds can share it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from edgedeploy.contracts.manifest import Check, ImageContract, State
from edgedeploy.graph import CustomOp, Graph, Tensors
from edgedeploy.passes.handover import ParserHead
from edgedeploy.passes.lower import Dialect, Lowered, Rewritten
from edgedeploy.passes.normalise.normalise import Normalised
from edgedeploy.passes.precision import PrecisionResult
from edgedeploy.passes.prune import Part
from edgedeploy.pipeline.plan import Plan
from edgedeploy.pipeline.targets.backend import Compiled, CompileJob
from edgedeploy.pipeline.targets.recipes import Resolved
from edgedeploy.pipeline.workspace import Workspace
from edgedeploy.recipe.schema import Settings
from edgedeploy.samples.load import Samples
from edgedeploy.sources import Imported, Located, Reference, Request
from edgedeploy.support.journal import Journal, Remarks
from edgedeploy.tasks.task import Task
from edgedeploy.verify.subject import Subject


@dataclass(frozen=True)
class Context:
    """What every step gets, beside the results of the steps that it needs."""

    plan: Plan
    recipe: Resolved  # from `recognise` on, with the keys that it found
    workspace: Workspace
    started: float  # by time.perf_counter
    fallbacks: frozenset[str] = frozenset()  # those that have been taken
    earlier: Remarks = field(default_factory=Remarks)  # of the steps before, for messages and the manifest
    journal: Journal = field(default_factory=Journal)  # for the step's own

    @property
    def settings(self) -> Settings:
        return self.recipe.settings


@dataclass(frozen=True)
class OnnxSource:
    """The result of `import`."""

    path: Path
    imported: Imported
    located: Located
    request: Request
    key: str
    resized_from: tuple[int, int] | None = None  # the width and height of its file, where `size` has rewritten it


@dataclass(frozen=True)
class Recognised:
    """The result of `recognise`."""

    source: OnnxSource
    keys: Mapping[str, Any] = field(default_factory=dict)  # of the recipe, beneath its own
    presets: Sequence[str] = ()  # those whose ports the model has, where it leaves something unsaid
    probed: tuple[Model, Remarks] | None = None  # what `normalise` gives, where recognising a task has needed it
    given: Mapping[str, Any] = field(default_factory=dict)  # keys over the recipe's own, which `size` stands for


@dataclass(frozen=True)
class Model:
    """The result of `normalise`."""

    source: OnnxSource
    graph: Graph  # as `run` sees it, with images baked in
    images: Mapping[str, ImageContract]
    normalised: Normalised
    custom_ops: Mapping[str, CustomOp]
    quantised: bool
    unedited: Graph | None = None  # `graph` as the source has it, where the recipe changes its NMS
    state: Mapping[str, State] = field(default_factory=dict)  # by the recipe's names
    task: Task | None = None  # in place of the recipe's, where `task.only` has changed the outputs
    kept: Mapping[str, Part] = field(default_factory=dict)  # of those outputs of the source


@dataclass(frozen=True)
class Decoded:
    """The result of `decode`."""

    graph: Graph  # the model's, with the decode graph if that has joined it
    task: Task | None = None  # with the keys that the samples have settled
    names: Mapping[str, str] = field(default_factory=dict)  # a decoded tensor -> the output of `graph` that holds it
    head: ParserHead | None = None
    with_head: Callable[[Graph], Graph] | None = None  # ends the device's part in it
    example: Tensors = field(default_factory=dict)  # the model's outputs for one sample, where it has a task


@dataclass(frozen=True)
class Expected:
    """The result of `reference`."""

    samples: Samples
    reference: Reference


@dataclass(frozen=True)
class Legal:
    """The result of `legalise`."""

    dialect: Dialect
    rewritten: Rewritten


@dataclass(frozen=True)
class Placed:
    """The result of `split`."""

    dialect: Dialect
    lowered: Lowered


@dataclass(frozen=True)
class Rounded:
    """The result of `precision`: the graph for the vendor's tool, and the evidence so far."""

    dialect: Dialect
    result: PrecisionResult
    subject: Subject
    checks: tuple[Check, ...]
    stored: Sequence[int]  # the samples that the folder keeps; the first is the smoke test
    job: CompileJob | None = None  # for the graph as it was before this step, if the backend has started on that


@dataclass(frozen=True)
class Artifact:
    """The result of `compile`."""

    folder: Path  # holds model.onnx, and what the backend made of it
    compiled: Compiled
    fp32_nodes: tuple[str, ...]  # by their names in model.onnx


@dataclass(frozen=True)
class Verdict:
    """The result of `verify`."""

    checks: tuple[Check, ...]

"""What the steps of a Plan take and give. Each is frozen, so builds can share it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from edgedeploy.contracts.manifest import Check, ImageContract, State
from edgedeploy.graph import CustomOp, Graph
from edgedeploy.passes.lower import Dialect, Lowered, Rewritten
from edgedeploy.passes.normalise.normalise import Normalised
from edgedeploy.passes.precision import PrecisionResult
from edgedeploy.pipeline.backend import Compiled
from edgedeploy.pipeline.plan import Plan
from edgedeploy.pipeline.workspace import Workspace
from edgedeploy.recipe.schema import Settings
from edgedeploy.sources import Imported
from edgedeploy.support.journal import Journal, Remarks
from edgedeploy.verify.subject import Subject


@dataclass(frozen=True)
class Context:
    """What every step gets, beside the results of the steps that it needs."""

    plan: Plan
    workspace: Workspace
    started: float  # by time.perf_counter
    earlier: Remarks  # of the steps before
    journal: Journal  # for the step's own

    @property
    def settings(self) -> Settings:
        return self.plan.recipe.settings


@dataclass(frozen=True)
class OnnxSource:
    """The result of `import`."""

    path: Path
    imported: Imported


@dataclass(frozen=True)
class Model:
    """The result of `normalise`."""

    graph: Graph  # as `run` sees it, with images baked in
    images: Mapping[str, ImageContract]
    normalised: Normalised
    custom_ops: Mapping[str, CustomOp]
    quantised: bool
    unedited: Graph | None = None  # `graph` as the source has it, where the recipe changes its NMS
    state: Mapping[str, State] = field(default_factory=dict)  # by the recipe's names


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


@dataclass(frozen=True)
class Artifact:
    """The result of `compile`."""

    folder: Path  # holds model.onnx, and what the backend made of it
    compiled: Compiled
    fp32_nodes: tuple[str, ...]  # by their names in model.onnx

"""Runs a build folder's graphs on the CPU."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from edgedeploy.contracts.manifest import Manifest
from edgedeploy.custom import load_custom_ops
from edgedeploy.graph import Graph, Node, Tensors
from edgedeploy.graph.kernels import CannotRun
from edgedeploy.graph.load import load
from edgedeploy.graph.runner import Runner
from edgedeploy.passes.precision.emulate import emulate
from edgedeploy.passes.precision.narrow_integers import with_wrapping
from edgedeploy.pipeline.targets import registry
from edgedeploy.support.errors import ModelError, UsageError


def device_graph(folder: Path, manifest: Manifest, allow_code: bool) -> tuple[Graph, set[Node]]:
    """model.onnx, and its nodes that stay in FP32."""
    stored = [folder / name for name in manifest.custom_ops if name in manifest.files]
    if manifest.needs_code and not allow_code:
        raise UsageError(
            "stored-code",
            f"emulating this build runs Python code that is stored in it: {', '.join(manifest.custom_ops)}",
            "if you trust the folder, pass --allow-code (allow_code=True in Python)",
        )
    custom = {
        **load_custom_ops(stored if manifest.needs_code else ()),
        **registry.backend(manifest.backend).custom_ops(),
    }
    graph = load(folder / "model.onnx", custom, verbatim=True)
    kept = set(manifest.fp32_nodes)
    return graph, {node for node in graph.nodes if node.origin in kept}


def device_runner(folder: Path, manifest: Manifest, allow_code: bool) -> Runner:
    graph, fp32_nodes = device_graph(folder, manifest, allow_code)
    rounded = emulate(graph, manifest.float_precision, typed=manifest.typed, fp32_nodes=fp32_nodes)
    return Runner(rounded if registry.backend(manifest.backend).has_int64(manifest.details) else with_wrapping(rounded))


def host_runner(folder: Path) -> Runner:
    return Runner(load(folder / "host.onnx", verbatim=True))


def call(runner: Runner, feeds: Mapping[str, Any]) -> Tensors:
    try:
        return runner(feeds)
    except CannotRun as error:
        raise ModelError("run-failed", str(error), "check the inputs' values, such as indices out of range") from None

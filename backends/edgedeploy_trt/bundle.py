"""The files beside model.onnx that let any machine with TensorRT build and run the engine."""

from __future__ import annotations

import json
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from edgedeploy.contracts.manifest import Port
from edgedeploy.graph import Tensors
from edgedeploy.pipeline.targets.backend import CompileJob
from edgedeploy.support.errors import UsageError
from edgedeploy.support.spool import spool
from edgedeploy_trt.capabilities import is_typed
from edgedeploy_trt.library import SCRIPTS, Library
from edgedeploy_trt.options import Options
from edgedeploy_trt.scripts.nvidia_stack import SPEC, read_spec

SCRIPT_NAMES = ("build_engine.py", "run_engine.py", "nvidia_stack.py")
LIBRARIES = "plugin_libraries"


def _profile(port: Port) -> dict[str, Any]:
    bounds = {
        bound: [size if isinstance(size, int) else getattr(size, bound) for size in port.shape]
        for bound in ("min", "opt", "max")
    }
    return {"name": port.graph_name, "dtype": port.dtype, **bounds}


def _tensors_of(job: CompileJob) -> dict[str, dict[str, list[str]]]:
    import onnx

    wanted = set(job.fp32_nodes)
    nodes = onnx.load(job.folder / "model.onnx", load_external_data=False).graph.node
    return {each.name: {"inputs": [*each.input], "outputs": [*each.output]} for each in nodes if each.name in wanted}


def _copy_libraries(paths: Sequence[Path], folder: Path) -> list[str]:
    for path in paths:
        if not path.is_file():
            raise UsageError("missing-file", f"the plugin library {path} does not exist", "correct plugin_libraries")
        (folder / LIBRARIES).mkdir(exist_ok=True)
        shutil.copyfile(path, folder / LIBRARIES / path.name)
    return [f"{LIBRARIES}/{path.name}" for path in paths]


def write_bundle(job: CompileJob, options: Options, library: Library) -> dict[str, Any]:
    """Returns what it wrote to engine.json."""
    plugin_ops = sorted({node.custom.name for node in job.graph.nodes if node.custom})
    sources: list[str] = []
    if plugin_ops:
        from edgedeploy_trt.plugins import write_sources

        sources = write_sources(job.graph, job.folder)
    typed = is_typed(library.version)
    spec = {
        "tensorrt": library.key,
        "sm": options.sm,
        "precision": job.precision,
        "fp16_beside_int8": job.fp16_beside_int8,
        "typed": typed,
        "fp32_nodes": _tensors_of(job) if job.fp32_nodes and not typed else {},
        "inputs": [_profile(port) for port in job.inputs],
        "outputs": [port.graph_name for port in job.outputs],
        "dla_core": options.dla_core,
        "deadline": job.deadline,
        "workspace_mb": options.workspace_mb,
        "plugin_ops": plugin_ops,
        "plugin_sources": sources,
        "plugin_libraries": _copy_libraries(options.plugin_libraries, job.folder),
    }
    (job.folder / SPEC).write_text(json.dumps(spec, indent=1) + "\n")
    for name in SCRIPT_NAMES:
        shutil.copyfile(SCRIPTS / name, job.folder / name)
    return spec


def write_feeds(folder: Path, feeds: Sequence[Tensors], tensors: Path) -> None:
    """Names the files as run_engine.py's `run` reads them: by position, since a tensor's name may be any text."""
    inputs = read_spec(str(folder))["inputs"]
    tensors.mkdir(parents=True, exist_ok=True)
    for number, feed in enumerate(feeds):
        for index, port in enumerate(inputs):
            np.save(tensors / f"in-{number}-{index}.npy", np.ascontiguousarray(feed[port["name"]], port["dtype"]))


def read_results(folder: Path, count: int, tensors: Path) -> Sequence[Tensors]:
    outputs = read_spec(str(folder))["outputs"]
    return spool(
        {name: np.load(tensors / f"out-{number}-{index}.npy") for index, name in enumerate(outputs)}
        for number in range(count)
    )

"""A compile job's ports as a blob has them, and the job for another graph."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path

from edgedeploy.contracts.manifest import Port
from edgedeploy.graph import Graph, Value
from edgedeploy.graph.export import export
from edgedeploy.pipeline.targets.backend import CompileJob
from edgedeploy_myriad.capabilities import MyriadCapabilities
from edgedeploy_myriad.workarounds.at_export import for_compiler

_BLOB_TYPES = {"float32": "float16", "int64": "int32", "bool": "int32"}


def blob_ports(ports: Sequence[Port]) -> list[Port]:
    return [port.model_copy(update={"dtype": _BLOB_TYPES.get(port.dtype, port.dtype)}) for port in ports]


def job_for(job: CompileJob, graph: Graph, folder: Path) -> CompileJob:
    """Writes the graph, which is an equivalent of the job's or a part of it, as model.onnx in `folder`."""

    def ports(values: Mapping[str, Value], known: Sequence[Port]) -> list[Port]:
        by_name = {port.graph_name: port for port in known}
        return [by_name.get(name) or Port(name=name, dtype=v.dtype.name, shape=v.shape) for name, v in values.items()]

    exported = export(for_compiler(graph), job.dialect.opset if job.dialect else MyriadCapabilities.opset)
    folder.mkdir(exist_ok=True)
    exported.save(folder / "model.onnx")
    inputs, outputs = ports(graph.inputs, job.inputs), ports(graph.outputs, job.outputs)
    return dataclasses.replace(
        job, folder=folder, graph=graph, origins=exported.origins, inputs=inputs, outputs=outputs
    )

"""Holds a blob against the graph that it was compiled from. No run on the CPU can see these faults."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from edgedeploy.errors import ModelError
from edgedeploy.folder.manifest import Port
from edgedeploy.graph.core import show_dims
from edgedeploy_myriad.blob import Blob, BlobPort
from edgedeploy_myriad.stages import ENGINE, Stage

_POOLS = (ENGINE, "Pool", "Reduce")
_PRODUCTS = (ENGINE, "Conv", "conv", "FC", "GEMM")
# A type of IR layer -> parts of the names of the operations that can compute it.
_COMPUTED_BY = {
    **dict.fromkeys(("AvgPool", "MaxPool", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum"), _POOLS),
    **dict.fromkeys(("Convolution", "GroupConvolution", "MatMul"), _PRODUCTS),
    **dict.fromkeys(("ConvolutionBackpropData", "GroupConvolutionBackpropData"), _PRODUCTS),
    "GatherElements": ("GatherElements",),
    "GatherND": ("GatherND",),
    "ScatterElementsUpdate": ("Scatter",),
    "Softmax": ("SoftMax",),
    "TopK": ("TopK",),
}


def _port_faults(side: str, found: Sequence[BlobPort], wanted: Sequence[Port]) -> Iterator[str]:
    ports = {port.name: port for port in found}
    names = sorted(port.graph_name for port in wanted)
    if sorted(port.name for port in found) != names:
        yield f"its {side}s are {sorted(ports)}, and the model's are {names}"
        return
    for want in wanted:
        have = ports[want.graph_name]
        if (have.dtype, have.shape) != (want.dtype, want.shape):
            yield (
                f"its {side} '{have.name}' is {have.dtype}{show_dims(have.shape)}, "
                f"and should be {want.dtype}{show_dims(want.shape)}"
            )
        elif not have.is_plain:
            yield f"its {side} '{have.name}' lies in memory as {have.layout}"


def _stage_faults(blob: Blob, layer_types: Collection[str], stages: Sequence[Stage]) -> Iterator[str]:
    if blob.batch != 1:
        yield f"it takes axis 0 for a batch of {blob.batch}"
    operations = " ".join({stage.operation for stage in stages})
    for layer in layer_types:
        if layer in _COMPUTED_BY and not any(part in operations for part in _COMPUTED_BY[layer]):
            yield f"it has no stage that computes a {layer}"


def audit(
    blob: Blob,
    inputs: Sequence[Port],
    outputs: Sequence[Port],
    shaves: int,
    layer_types: Collection[str] = (),
    stages: Sequence[Stage] = (),
) -> None:
    faults = [
        *_port_faults("input", blob.inputs, inputs),
        *_port_faults("output", blob.outputs, outputs),
        *_stage_faults(blob, layer_types, stages),
        *([f"it uses {blob.shaves} shaves, and not {shaves}"] if blob.shaves != shaves else []),
    ]
    if faults:
        raise ModelError(
            "blob-mismatch",
            f"the Myriad compiler made a blob that is not the model: {'; '.join(faults)}",
            "this is a fault that edgedeploy should work around, so please report it with the model",
        )

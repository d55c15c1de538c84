"""Holds a blob against the graph that it was compiled from. No run on the CPU can see these faults."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from edgedeploy.contracts.manifest import Port
from edgedeploy.graph.core import show_dims
from edgedeploy.support.errors import ModelError
from edgedeploy_myriad.artifact.blob import ENGINE_CODE, Blob, BlobPort

_MAXIMA = {ENGINE_CODE, 1, 60, 112, 118}
_SUMS = {ENGINE_CODE, 2, 113, 114, 118}
_PRODUCTS = {ENGINE_CODE, 0, 4, 8, 22, 49, 58, 63, 91, 116}
# A type of IR layer -> the firmware's numbers for the operations that can compute it.
_COMPUTED_BY = {
    **dict.fromkeys(("MaxPool", "ReduceMax"), _MAXIMA),
    **dict.fromkeys(("AvgPool", "ReduceMean", "ReduceSum"), _SUMS),
    **dict.fromkeys(("Convolution", "GroupConvolution", "MatMul"), _PRODUCTS),
    **dict.fromkeys(("ConvolutionBackpropData", "GroupConvolutionBackpropData"), _PRODUCTS),
    "GatherElements": {139},
    "GatherND": {136},
    "ReduceMin": {105},
    "ScatterElementsUpdate": {103, 126},
    "Softmax": {3},
    "TopK": {104},
}


class BlobMismatch(ModelError):
    """The compiler gave a blob, and its tables already show it to be wrong."""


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


def _stage_faults(blob: Blob, layer_types: Collection[str]) -> Iterator[str]:
    if blob.batch != 1:
        yield f"it takes axis 0 for a batch of {blob.batch}"
    codes = {*blob.stage_codes, *blob.injected_codes}
    for layer in layer_types:
        if codes.isdisjoint(_COMPUTED_BY.get(layer, codes)):
            yield f"it has no stage that computes a {layer}"


def audit(
    blob: Blob, inputs: Sequence[Port], outputs: Sequence[Port], shaves: int, layer_types: Collection[str] = ()
) -> None:
    """`layer_types` are those of the IR."""
    faults = [
        *_port_faults("input", blob.inputs, inputs),
        *_port_faults("output", blob.outputs, outputs),
        *_stage_faults(blob, layer_types),
        *([f"it uses {blob.shaves} shaves, and not {shaves}"] if blob.shaves != shaves else []),
    ]
    if faults:
        raise BlobMismatch(
            "blob-mismatch",
            f"the Myriad compiler made a blob that is not the model: {'; '.join(faults)}",
            "this is a fault that edgedeploy should work around, so please report it with the model",
        )

"""The stages of a blob: the steps that the device runs, one after another."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from edgedeploy.pipeline.targets.estimates import COSTLY_LAYERS
from edgedeploy_myriad.artifact.blob import ENGINE_CODE, Blob

_FREE = {"NONE", "Crop", "Expand", "Reshape", "Split", "StubConcat"}  # ports and views, which the device never runs
# The firmware's numbers for its operations.
NAMES = {
    int(code): name
    for code, name in re.findall(
        r"(\d+) (\w+)",
        """0 Conv, 1 MaxPool, 2 AvgPool, 3 SoftMax, 4 FC, 5 None, 6 Relu, 8 DepthConv, 9 Bias, 10 PRelu, 11 LRN, 12 Sum,
        13 Prod, 14 Max, 15 Scale, 18 InnerLRN, 19 Copy, 20 Sigmoid, 21 Tanh, 22 Deconv, 23 Elu, 26 Power, 28 Tile,
        29 RegionYolo, 30 ReorgYolo, 34 Permute, 35 Normalize, 37 DetectionOutput, 38 Engine, 43 CTCDecoder,
        44 LeakyRelu, 45 BiasRelu, 46 BiasLeakyRelu, 47 ScaleShift, 49 Im2ColConv, 56 HwFcRelayout, 57 Clamp,
        58 RefConvolution, 60 GlobalMaxPool, 61 GRN, 62 MVN, 63 DepthDeconv, 64 Proposal, 65 ROIPooling,
        66 PSROIPooling, 67 Interp, 69 MTCNN, 70 LSTMCell, 71 Pad, 72 Resample, 73 Upsampling, 75 Div, 76 Min,
        77 SquaredDiff, 78 Equal, 79 NotEqual, 80 Greater, 81 GreaterEqual, 82 Less, 83 LessEqual, 84 Not, 85 And,
        86 Or, 87 Xor, 88 Pow, 89 FloorMod, 90 Select, 91 GEMM, 92 Log, 93 ReduceAnd, 94 ReverseSequence, 100 Gather,
        101 Exp, 102 Floor, 103 ScatterUpdate, 104 TopK, 105 ReduceMin, 106 ExpDetectionOutput,
        108 ROIFeatureExtractor, 109 SCRelu, 110 Erf, 111 Convert, 112 ReduceMax, 113 ReduceSum, 114 ReduceMean,
        115 Custom, 116 ConvND, 117 OneHot, 118 PoolND, 119 LoopStart, 120 LoopEnd, 121 ExpPriorGridGenerator,
        122 NonZero, 123 ROIAlign, 124 ExpGenerateProposals, 125 ExpTopKROIs, 126 ScatterElements,
        127 OutShapeOfReshape, 128 Concat, 129 Broadcast, 130 NMS, 131 Mish, 132 Gelu, 133 StridedSlice, 134 SoftPlus,
        135 Swish, 136 GatherND, 137 HSwish, 138 Ceiling, 139 GatherElements, 140 Round, 141 CTCGreedyDecoderSeqLen,
        142 Abs""",
    )
}
_KINDS = {
    "neural compute engine": {ENGINE_CODE},
    "copy": {19},
    # Tile, Permute, FC relayout, Pad, Upsampling, Gather, Concat, Broadcast, StridedSlice
    "data movement on SHAVEs": {28, 34, 56, 71, 73, 100, 128, 129, 133},
    "type conversion on SHAVEs": {111},
}
_OTHER = "arithmetic on SHAVEs"


@dataclass(frozen=True)
class Stage:
    """A stage as the compiler reports it. Its report may lack some of those that feed a last stage."""

    name: str
    operation: str
    layers: str  # the IR layers behind it, with commas between
    elements: int  # that it writes
    index: int = -1  # among the blob's stages

    @property
    def runs(self) -> bool:
        return self.operation not in _FREE

    @property
    def on_engine(self) -> bool:
        return self.operation.startswith("MyriadXHwOp")


def name_of(code: int) -> str:
    return NAMES.get(code, f"stage of type {code}")


def last_computing(blob: Blob) -> str:
    """Names the last stage that does more than copy."""
    ending = [(number, name_of(stage.code)) for number, stage in enumerate(blob.stages, 1)][::-1]
    number, name = next(
        (each for each in ending if each[1] not in ("Convert", "Copy", "LoopEnd", "Permute")), ending[0]
    )
    return f"stage {number} ({name})"


def kind_of(code: int) -> str:
    return next((kind for kind, known in _KINDS.items() if code in known), _OTHER)


def owners(stages: Sequence[Stage], origin: Callable[[str], str | None]) -> dict[int, str]:
    """The user's layer behind each stage, by its index."""
    return {each.index: origin(each.name) or origin(each.layers) or each.name.partition("@")[0] for each in stages}


def by_kind(codes: Iterable[int]) -> dict[str, int]:
    """How many stages of each kind, from the firmware's operation numbers."""
    counts = Counter(map(kind_of, codes))
    return {kind: counts[kind] for kind in (*_KINDS, _OTHER) if counts[kind]}


def costly_layers(stages: Sequence[Stage], origin: Callable[[str], str | None]) -> list[dict[str, Any]]:
    """The user's layers whose stages write the most elements outside the neural compute engine."""
    groups: dict[str, list[Stage]] = {}
    for stage in stages:
        if stage.runs and not stage.on_engine:
            groups.setdefault(owners([stage], origin)[stage.index], []).append(stage)
    rows: list[dict[str, Any]] = [
        {
            "layer": layer,
            "stages": len(group),
            "operations": ", ".join(sorted({stage.operation for stage in group})),
            "elements": sum(stage.elements for stage in group),
        }
        for layer, group in groups.items()
    ]
    return sorted(rows, key=lambda row: -row["elements"])[:COSTLY_LAYERS]

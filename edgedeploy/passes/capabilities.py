"""What a backend can run correctly. The legaliser asks, and knows no vendor."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass

from edgedeploy.graph import CustomOp, Graph, Node
from edgedeploy.graph.core import DType
from edgedeploy.support.journal import Journal


@dataclass(frozen=True)
class NmsPlugin:
    """A vendor's fixed-shape NMS operator."""

    op: CustomOp
    candidates: int  # the most (box, class) pairs that it considers


@dataclass(frozen=True)
class NmsSupport:
    native_candidates: int | None = None  # what native NonMaxSuppression considers; None if there is none to trust
    plugins: tuple[NmsPlugin, ...] = ()  # the best first
    table_entries: int = 1 << 20  # the largest table of box overlaps that the device computes in good time
    rounds: int = 1  # how often it may run its own NMS on one list; each further round takes a Scatter
    detection_output: CustomOp | None = None  # as passes/nms/vendors.py describes it
    # An NMS of any number of boxes [G, N, 4] and scores [G, classes, N], with the attributes limit, iou and threshold.
    # It gives [G, N]: 1 for each survivor, and otherwise 0.
    stage: CustomOp | None = None
    convolved_rows: int | None = None  # how many rows the convolutions after NMS may have, if a batch is unrolled
    slow_link: bool = False  # whether what goes to the host takes time, as over USB or Ethernet


@dataclass(frozen=True)
class Advice:
    """A backend's own ways out, for the hints of the core's errors."""

    for_large_nms: str = ""  # ends a hint, so it starts with its punctuation
    for_fp32: str = "build for a target that has FP32"
    for_int8: str = "use a newer opset"


class Capabilities(ABC):
    name: str  # in messages
    opset: int  # the ceiling
    refused_precisions: Mapping[str, str] = {}  # a precision -> why not
    ranges: bool = False  # whether an input's axis may be a range
    data_dependent_shapes: bool = False
    outputs_start_with_batch: bool = False  # whether each needs the inputs' axis 0, and another axis after it
    has_int64: bool = True  # otherwise 64-bit integers are computed in 32 bits
    has_fp32: bool = True  # whether a risky node can stay in FP32
    typed: bool = False  # whether the precision must be written into the graph
    weight_headroom: float = 1.0  # the most that the compiler may scale a layer's weights up by
    nms: NmsSupport = NmsSupport()
    advice: Advice = Advice()

    @abstractmethod
    def obstacle(self, node: Node) -> str | None:
        """None if the node, with these types, shapes and attributes, runs correctly. Otherwise the reason why not."""

    def preference(self, node: Node) -> tuple[str, str] | None:
        """For a node that runs, but badly: the name of the rule that gives a better form, and the reason."""
        return None

    def fallback(self, node: Node) -> str | None:
        """For a node that runs, but not on the accelerator that the recipe asks for: where it runs, and why."""
        return None

    def port_type(self, dtype: DType, *, is_input: bool) -> DType:
        """The type that an input or output of this type has in model.onnx."""
        return dtype

    def polish(self, graph: Graph, journal: Journal) -> Graph:
        """The backend's own last pass over a legal graph. It keeps the graph legal and its ports, which is checked."""
        return graph

    def for_export(self, graph: Graph) -> Graph:
        """The graph as model.onnx spells it, if the backend has operators that stand for several standard ones."""
        return graph

    def respell_typed(self, node: Node) -> Node:
        """A node of a graph whose precision is written into it, in a form that the compiler survives."""
        return node

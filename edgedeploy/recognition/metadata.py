"""What recognition is given, and what it finds."""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from edgedeploy.graph import Graph, Tensors, Value, traits
from edgedeploy.standalone.transform import Size
from edgedeploy.support.errors import UsageError
from edgedeploy.tasks.decoder import Decoder
from edgedeploy.tasks.task import Task

Keys = dict[str, Any]


@dataclass(frozen=True)
class ModelMetadata:
    is_planar: bool  # its framework puts the channels first
    inputs: Mapping[str, Value]  # as declared, by the recipe's names
    outputs: Mapping[str, str]  # the source's name of each -> the recipe's
    operators: Collection[str]
    metadata: Mapping[str, str]
    files: Mapping[str, bytes]  # those packed into the model, then those beside it
    graph_for: Callable[[str, Sequence[int]], Graph]  # with that shape for that input
    is_a_part: bool = False  # of the model that the files describe

    @property
    def picture(self) -> str | None:
        """The input that takes a picture: the only one with such a shape, or else the only one in colour."""

        def having(*counts: int) -> list[str]:
            ranked = {name: value.dims for name, value in self.inputs.items() if len(value.known_dims or ()) == 4}
            return [name for name, dims in ranked.items() if dims[1] in counts or dims[3] in counts]

        wholly_open = [name for name, value in self.inputs.items() if len(value.known_dims or "1234") == 4]
        found = having(3) or having(1) or (wholly_open if len(self.inputs) == 1 and _is_open(self.inputs) else [])
        return found[0] if len(found) == 1 else None

    def has_planar(self, name: str) -> bool:
        """Whether that input has its channels before its height and width."""
        dims = self.inputs[name].known_dims or (None,) * 4
        return dims[1] in (1, 3) or (dims[3] not in (1, 3) and self.is_planar)

    def text(self, name: str) -> str:
        try:
            return self.files.get(name, b"").decode("utf-8-sig")
        except UnicodeDecodeError:
            raise unreadable(name, "it is not UTF-8 text") from None

    def json(self, name: str) -> Keys:
        try:
            data = json.loads(self.files.get(name, b"{}"))
        except (ValueError, RecursionError) as error:
            raise unreadable(name, f"it is not JSON ({error})") from None
        return data if isinstance(data, dict) else {}


def _is_open(inputs: Mapping[str, Value]) -> bool:
    return not any(isinstance(size, int) for value in inputs.values() for size in (value.known_dims or ())[1:])


def unreadable(name: str, cause: str) -> UsageError:
    hint = "correct it, move it away, or write the recipe without auto"
    return UsageError("bad-companion", f"auto cannot read the model's {name}: {cause}", hint)


@dataclass(frozen=True)
class Preprocessing:
    """How a model wants its picture. None stands for what it does not say."""

    why: str
    image: Keys | None
    size: Size | None = None
    outputs: tuple[str, ...] | None = None  # those that matter
    filled: Mapping[str, Sequence[int | None]] = field(default_factory=dict)  # inputs of ones, with their shapes
    unknown: str = ""  # why there is no `image`, though the model has a configuration


@dataclass(frozen=True)
class ProbeOutputs:
    """The model at its size, and what it gives for a few samples."""

    graph: Graph
    size: Size | None  # of its frame
    feeds: Sequence[Tensors]
    outputs: Sequence[Tensors]

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: array.shape for name, array in self.outputs[0].items()}

    def decoded(self, task: Task) -> list[Tensors]:
        """Raises Misfit."""
        return list(map(Decoder.of(task, self.outputs[0], self.size), self.outputs))


@dataclass(frozen=True)
class RecognisedTask:
    why: str
    task: Keys
    classes: int | None = None  # how many there are
    doubt: tuple[str, str, str] | None = None  # where two readings remain: the key, what it says, and an example


def score_columns(name: str, value: Value) -> Keys:
    """How to read an output of class scores as probabilities, from the nodes that make it."""
    keys: Keys = {"output": name}
    while node := value.made_by(*traits.COPYING, "Cast", "QuantizeLinear", "DequantizeLinear", "Resize"):
        if node.op == "QuantizeLinear" and "scale" not in keys and not value.is_float and node.inputs[1].size == 1:
            zero = node.optional(2)
            keys |= {"scale": float(node.inputs[1].array.item()), "zero_point": zero.ints()[0] if zero else 0}
        elif node.op == "DequantizeLinear":
            keys.setdefault("scale", 1.0)
        value = node.inputs[0]
    is_single = all(size == 1 for size in (value.known_dims or (0, 0))[1:])
    activation = {"activation": "sigmoid" if is_single else "softmax"}
    return keys if value.made_by("Softmax", "Sigmoid", "ArgMax") else keys | activation

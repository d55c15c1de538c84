"""What the flags ask of each of a model's ports."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from edgedeploy.graph import FLOAT, Builder, Value, placeholder
from edgedeploy.graph.core import show_dims
from edgedeploy.passes.normalise.names import match
from edgedeploy.support.errors import did_you_mean
from edgedeploy_myriad.conversion.flags import Flags, Numbers, PerInput, bad_flag

_FIRST, _LAST = (0, 3, 1, 2), (0, 2, 3, 1)  # where these orders bring a picture's channels


def port_named(flag: str, name: str, ports: Collection[str]) -> str:
    if found := match(name, dict.fromkeys(ports)):
        return found
    raise bad_flag(flag, f"names '{name}', which the model lacks", did_you_mean(name, list(ports)))


def by_input(given: PerInput, names: Sequence[str], hint: str) -> dict[str, Numbers]:
    unnamed = [numbers for name, numbers in given.entries if not name]
    if unnamed and len(unnamed) != len(names):
        listed = ", ".join(f"'{name}'" for name in names)
        raise bad_flag(given.flag, f"has values for {len(unnamed)} of the inputs, which are {listed}", hint)
    named = {port_named(given.flag, name, names): numbers for name, numbers in given.entries if name}
    return dict(zip(names, unnamed, strict=False)) | named


def shapes_of(flags: Flags, names: Sequence[str]) -> dict[str, list[int]]:
    given = by_input(flags.shapes, names, "name the inputs with --input")
    return {name: list(map(int, shape)) for name, shape in given.items()}


@dataclass(frozen=True)
class Adapter:
    """Between a port of the blob and the model's own. The channels are reversed, then shifted, then scaled."""

    dtype: str  # of the blob's port
    order: tuple[int, ...] | None = None  # the model's axes, as the blob has them
    channels: int = 1  # their axis in the model
    reverses: bool = False
    mean: Numbers = (0,)
    scale: Numbers = (1,)

    def changes(self, value: Value) -> bool:
        is_plain = self.order is None and not self.reverses and not any(self.mean) and set(self.scale) == {1}
        return (
            not is_plain
            or self.dtype.startswith("float") != value.is_float
            or (self.dtype == "uint8") != (value.dtype == np.uint8)
        )

    def as_image(self, value: Value) -> dict[str, object] | None:
        """The recipe's `image` that says the same, if the port is a camera's frame."""
        layout = {1: "nchw", 3: "nhwc"}.get(self.channels)
        if self.dtype != "uint8" or value.rank != 4 or not layout or value.dims[self.channels] not in (1, 3):
            return None
        turn, turned = (_FIRST, "nchw") if layout == "nhwc" else (_LAST, "nhwc")
        frame = layout if self.order is None else turned if self.order == turn else None
        color, camera = (
            ("gray", "gray") if value.dims[self.channels] == 1 else ("rgb" if self.reverses else "bgr", "bgr")
        )
        numbers = {
            key: list(each) if each[1:] else each[0] for key, each in (("mean", self.mean), ("scale", self.scale))
        }
        return (
            {"color": color, "layout": layout, "frame": {"color": camera, "layout": frame}, **numbers}
            if frame
            else None
        )

    def _working_type(self) -> np.dtype:
        return FLOAT if self.dtype.startswith("float") else np.dtype(self.dtype)

    def before(self, op: Builder, name: str, own: Value) -> tuple[Value, Value]:
        """The blob's input, and what the model gets of it."""
        port = placeholder(name, self._working_type(), [own.dims[axis] for axis in self.order or range(own.rank)])
        x = op.Transpose(port, perm=np.argsort(self.order).tolist()) if self.order else port
        if self.reverses or any(self.mean) or set(self.scale) != {1}:
            x = op.cast(x, FLOAT)
            x = op.Gather(x, [2, 1, 0], axis=self.channels) if self.reverses else x
            mean, scale = (
                np.reshape(each, [-1] + [1] * (own.rank - 1 - self.channels) if each[1:] else []).astype(FLOAT)
                for each in (self.mean, self.scale)
            )
            x = (x - mean) / scale
        return port, op.cast(x, own.dtype)

    def after(self, op: Builder, own: Value) -> Value:
        return op.cast(op.Transpose(own, perm=list(self.order)) if self.order else own, self._working_type())


def _order(flag: str, name: str, value: Value, source: str, target: str) -> tuple[int, ...] | None:
    if len(source or target) not in (0, value.rank) or (source and target and sorted(source) != sorted(target)):
        raise bad_flag(flag, f"does not fit '{name}', which is {show_dims(value.dims)}", "give a letter for each axis")
    return tuple(map(source.index, target)) if source and target and source != target else None


class _Reading:
    """`to_planar` is what Model Optimizer did to TensorFlow's pictures before 2022."""

    def __init__(
        self, flags: Flags, inputs: Mapping[str, Value], outputs: Mapping[str, Value], to_planar: bool
    ) -> None:
        self.flags, self.to_planar, ports = flags, to_planar, [*inputs, *outputs]
        if "" in flags.layouts and len(inputs) > 1:
            raise bad_flag("--layout", "names no input, and the model has several", "write --layout=NAME(nhwc->nchw)")
        self.layouts = {port_named("--layout", name or ports[0], ports): each for name, each in flags.layouts.items()}
        self.types, self.orders = (
            {key if key.startswith("-") else port_named(flag, key, ports): each for key, each in given.items()}
            for flag, given in (("-iop", flags.types), ("-iol", flags.memory_orders))
        )

    def arranged(self, name: str, value: Value, side: str) -> tuple[str, tuple[int, ...] | None]:
        """The port's layout in the model, if a flag states it, and its order in the blob."""
        source, target = self.layouts.get(name, ("", ""))
        if self.to_planar and value.rank == 4 and not target:
            source, target = source or "NHWC", "NCHW"
        if stored := self.orders.get(name) or self.orders.get(f"-{side}l"):
            stated = self.orders.get(f"-{side}ml")
            if len(stored) == value.rank or name in self.orders:
                is_last = value.rank == 4 and value.dims[3] in (1, 3) and value.dims[1] not in (1, 3)
                usual = "NHWC" if is_last else "NCHW" if value.rank == 4 else "NCDHW"
                source, target = source or stated or (usual if value.rank > 3 else stored), stored
        return source, _order("--layout", name, value, source, target)

    def dtype(self, name: str, value: Value, flag: str) -> str:
        own = "float16" if value.is_float else "uint8" if value.dtype == np.uint8 and flag == "-ip" else "int32"
        return self.types.get(name) or self.types.get(flag) or own


def _channels(flag: str, name: str, value: Value, layout: str, count: int) -> int:
    """Without a layout, the axis that has one entry for each number."""
    axes = [layout.index("C")] if "C" in layout else [axis for axis in range(value.rank) if value.dims[axis] == count]
    axes = [axis for axis in axes if axis or len(axes) == 1]  # not the batch
    if len(axes) != 1 or value.dims[axes[0]] != count:
        hint = "state its --layout; or pass optimizer_params of your own, even [], as the default is for three channels"
        raise bad_flag(
            flag, f"is for {count} channels, which '{name}' does not show: it is {show_dims(value.dims)}", hint
        )
    return axes[0]


def adapters(
    flags: Flags, inputs: Mapping[str, Value], outputs: Mapping[str, Value], to_planar: bool
) -> tuple[dict[str, Adapter], dict[str, Adapter]]:
    """For the inputs, and for the outputs."""
    reading, hint = (
        _Reading(flags, inputs, outputs, to_planar),
        "name each input, as in a[1,2,3],b[1,2,3], or pass optimizer_params=[]",
    )
    means, scales = (by_input(each, list(inputs), hint) for each in (flags.means, flags.scales))
    before, after = {}, {}
    for name, value in inputs.items():
        layout, order = reading.arranged(name, value, "i")
        mean, scale = means.get(name, (0,)), tuple(each * flags.scale for each in scales.get(name, (1,)))
        reverses = flags.reverses_channels and value.rank > 2 and 3 in value.dims
        if not all(scale):
            raise bad_flag("--scale_values", "holds a 0", "give the numbers that the input is divided by")
        counts = {"--mean_values": len(mean), "--scale_values": len(scale), "--reverse_input_channels": 3 * reverses}
        axes = [_channels(flag, name, value, layout, count) for flag, count in counts.items() if count > 1]
        usual = layout.index("C") if "C" in layout else 3 if value.rank == 4 and value.dims[1] not in (1, 3) else 1
        before[name] = Adapter(
            reading.dtype(name, value, "-ip"), order, axes[0] if axes else usual, reverses, mean, scale
        )
    if flags.reverses_channels and not any(each.reverses for each in before.values()):
        raise bad_flag("--reverse_input_channels", "finds no input with three channels", "remove it")
    for name, value in outputs.items():
        if (dtype := reading.dtype(name, value, "-op")) == "uint8":
            raise bad_flag("-op", "asks for U8, which a Myriad X cannot give", "ask for FP16 or I32")
        after[name] = Adapter(dtype, reading.arranged(name, value, "o")[1])
    return before, after

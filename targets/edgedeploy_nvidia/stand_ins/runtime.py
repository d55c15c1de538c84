"""Stands in for the module of TensorRT 10, as far as running an engine goes. edgedeploy emulates its model.onnx."""

import ctypes
import enum
import functools
import os
from types import SimpleNamespace
from typing import Any, Dict, Tuple

import numpy as np
from simulated_worker import ask, no_stand_in

from .cuda import objects
from .meter import meter

Shape = Tuple[int, ...]
DataType = enum.Enum(
    "DataType",
    {"FLOAT": "float32", "HALF": "float16", "UINT8": "uint8", "INT32": "int32", "INT64": "int64", "BOOL": "bool"},
)


class Context:
    def __init__(self, network: int, manifest: Any) -> None:
        self._network, self._outputs = network, [_name(each) for each in manifest["device_outputs"]]
        self.ports = {_name(each): each for each in manifest["device_inputs"] + manifest["device_outputs"]}
        self._shapes: Dict[str, Shape] = {}
        self._addresses: Dict[str, int] = {}
        self._allocators: Dict[str, Any] = {}

    def set_input_shape(self, name: str, shape: Shape) -> bool:
        self._shapes[name], axes = tuple(shape), self.ports[name]["shape"]
        return len(axes) == len(shape) and all(
            axis["min"] <= size <= axis["max"] if isinstance(axis, dict) else axis == size
            for axis, size in zip(axes, shape)
        )

    def get_tensor_shape(self, name: str) -> Shape:
        """An axis that has an input's range has that input's size. Any other is left to the run."""
        given = [pair for key, shape in self._shapes.items() for pair in zip(self.ports[key]["shape"], shape)]
        return tuple(
            axis if isinstance(axis, int) else next((size for own, size in given if own == axis), -1)
            for axis in self.ports[name]["shape"]
        )

    def set_tensor_address(self, name: str, memory: int) -> bool:
        self._addresses[name] = memory
        return True

    def set_output_allocator(self, name: str, output_allocator: Any) -> bool:
        self._allocators[name] = output_allocator
        return True

    def _compute(self, shapes: Dict[str, Shape], addresses: Dict[str, int]) -> None:
        feed = {name: np.empty(shape, self.ports[name]["dtype"]) for name, shape in shapes.items()}
        for name, array in feed.items():
            ctypes.memmove(array.ctypes.data, addresses[name], array.nbytes)
        outputs = ask("run", self._network, feed)
        meter.runs += 1
        for name in self._outputs:
            data = outputs[name].astype(self.ports[name]["dtype"]).tobytes()
            if name in self._allocators:
                addresses[name] = self._allocators[name].reallocate_output(name, 0, len(data), 256)
                self._allocators[name].notify_shape(name, outputs[name].shape)
            ctypes.memmove(addresses[name], data, len(data))

    def execute_async_v3(self, stream_handle: int) -> bool:
        """Where the data decides a size, it waits for the stream, as TensorRT does."""
        stream = objects[stream_handle]
        if self._allocators and stream.capture is not None:
            stream.capture.append(None)
            return False
        stream.add(functools.partial(self._compute, dict(self._shapes), dict(self._addresses)))
        if self._allocators:
            with meter.off_the_clock():
                stream.finish()
        return True


def _name(port: Any) -> str:
    return port["tensor"] or port["name"]


def _deserialize(serialized_engine: bytes) -> Any:
    """The stand-in for an engine's file holds the name of its folder."""
    context = Context(*ask("load_graph", os.fsdecode(serialized_engine)))
    return SimpleNamespace(
        create_execution_context=lambda: context, get_tensor_dtype=lambda name: DataType(context.ports[name]["dtype"])
    )


def module(name: str) -> Any:
    return SimpleNamespace(
        __name__=name,
        __spec__=None,
        __version__="10.3.0",
        Builder=lambda logger: no_stand_in("TensorRT's builder"),
        ILogger=type("ILogger", (), {}),
        IOutputAllocator=type("IOutputAllocator", (), {}),
        Runtime=lambda logger: SimpleNamespace(deserialize_cuda_engine=_deserialize),
        init_libnvinfer_plugins=lambda logger, namespace: True,
        get_plugin_registry=lambda: SimpleNamespace(all_creators=[]),
    )

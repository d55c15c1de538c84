"""Stands in for classic TensorRT, with the names and signatures that the version in FAKE_TENSORRT has, and no others.

An engine is a JSON line of what the builder was told, then the ONNX model, which ONNX Runtime runs.
It suits Python 3.6. FAKE_FAULT is `refuse:TEXT`, `hang`, `abort` or `wrong`.
"""

import ctypes
import enum
import json
import os
import time
from types import SimpleNamespace

__version__ = os.environ["FAKE_TENSORRT"]
V = tuple(int(part) for part in __version__.split(".")[:2])
FAULT = os.environ.get("FAKE_FAULT", "")


def _members(name, **present):
    return enum.IntEnum(name, [key for key, there in present.items() if there], start=0)


NetworkDefinitionCreationFlag = _members("Creation", EXPLICIT_BATCH=V < (11, 0), STRONGLY_TYPED=V >= (10, 0))
BuilderFlag = _members(
    "BuilderFlag",
    FP16=V < (11, 0),
    INT8=V < (11, 0),
    GPU_FALLBACK=True,
    STRICT_TYPES=V < (10, 0),
    TF32=True,
    OBEY_PRECISION_CONSTRAINTS=(8, 2) <= V < (11, 0),
)
DataType = enum.Enum(
    "DataType", {"FLOAT": "f4", "HALF": "f2", "INT32": "i4", "INT64": "i8", "UINT8": "u1", "BOOL": "?"}
)
DeviceType = enum.Enum("DeviceType", "GPU DLA")
LayerType = enum.Enum("LayerType", "SHAPE OTHER")
float32 = DataType.FLOAT
Dims = tuple
if V >= (8, 4):
    MemoryPoolType = enum.Enum("MemoryPoolType", "WORKSPACE")
if V >= (8, 5):
    IOutputAllocator = type("IOutputAllocator", (), {})
_TYPES = {"float": "f4", "float16": "f2", "int32": "i4", "int64": "i8", "uint8": "u1", "bool": "?"}


_Severity = enum.IntEnum("Severity", "INTERNAL_ERROR ERROR WARNING INFO VERBOSE", start=0)


class ILogger:
    if V >= (8, 2):
        Severity = _Severity

    def __init__(self):
        if V < (8, 0):
            raise TypeError("ILogger: No constructor defined!")


class Logger:
    INTERNAL_ERROR, ERROR, WARNING, INFO, VERBOSE = _Severity

    def __init__(self, min_severity=WARNING):
        pass

    def log(self, severity, msg):
        if severity <= self.WARNING:
            print(msg)


def init_libnvinfer_plugins(logger, namespace):
    return True


def get_plugin_registry():
    registry = SimpleNamespace(**{"all_creators" if V >= (10, 0) else "plugin_creator_list": []})
    if V >= (8, 6):
        registry.load_library = lambda plugin_path: ctypes.CDLL(plugin_path).getCreators() or True
    return registry


class _Layer:
    type, precision = LayerType.OTHER, None

    def __init__(self, name, inputs, outputs):
        self.name, self.num_inputs, self.num_outputs, self.typed = name, len(inputs), len(outputs), {}
        self.get_input = lambda index: SimpleNamespace(name=inputs[index], dtype=float32)
        self.get_output = lambda index: SimpleNamespace(name=outputs[index], dtype=float32)

    def set_output_type(self, index, dtype):
        self.typed[index] = dtype


class _Network:
    def __init__(self, flags):
        self.flags, self.model, self.layers = flags, b"", []

    @property
    def num_layers(self):
        """As in the real parser, a node becomes several layers, and only one has its name."""
        import onnx

        for node in [] if self.layers else onnx.load_from_string(self.model).graph.node:
            inner = f"(Unnamed Layer* {len(self.layers)})"
            self.layers += [
                _Layer(inner, node.input, [inner + "_output"]),
                _Layer(node.name, [inner + "_output"], node.output),
            ]
        return len(self.layers)

    def get_layer(self, index):
        return self.layers[index]


class OnnxParser:
    num_errors = 0

    def __init__(self, network, logger):
        self._network = network

    def parse(self, model, path=None):
        assert V >= (10, 0) or self._network.flags == ["EXPLICIT_BATCH"]
        self._network.model = model
        return True


class _Cache:
    def __init__(self, data):
        self.data = data

    def serialize(self):
        return self.data + b"timed;"


class _Config:
    __slots__ = ["DLA_core", "cache", "default_device_type", "flags", "profiles", "workspace"]

    def __init__(self):
        self.flags, self.profiles, self.workspace = {"TF32"}, [], None
        self.DLA_core, self.cache, self.default_device_type = -1, None, DeviceType.GPU

    def set_flag(self, flag):
        self.flags.add(flag.name)

    def clear_flag(self, flag):
        self.flags.discard(flag.name)

    def add_optimization_profile(self, profile):
        self.profiles.append(profile.shapes)
        return len(self.profiles) - 1

    if V < (10, 0):
        max_workspace_size = property(fset=lambda self, size: setattr(self, "workspace", size))
    if V >= (8, 4):

        def set_memory_pool_limit(self, pool, pool_size):
            self.workspace = pool_size

    if V >= (8, 0):

        def create_timing_cache(self, serialized_timing_cache):
            return _Cache(serialized_timing_cache)

        def set_timing_cache(self, cache, ignore_mismatch):
            self.cache = cache
            return not cache.data.replace(b"timed;", b"")

        def get_timing_cache(self):
            return self.cache


class _Profile:
    def __init__(self):
        self.shapes = {}

    def set_shape(self, input, min, opt, max):
        self.shapes[input] = [min, opt, max]


class Builder:
    def __init__(self, logger):
        self._logger = logger

    def create_network(self, flags=0):
        return _Network([flag.name for flag in NetworkDefinitionCreationFlag if flags >> flag & 1])

    def create_builder_config(self):
        return _Config()

    def create_optimization_profile(self):
        return _Profile()

    def _build(self, network, config):
        self._logger.log(Logger.INFO, "[MemUsageChange] Init CUDA")
        if FAULT.startswith("refuse:"):
            return self._logger.log(Logger.ERROR, FAULT.partition(":")[2])
        if FAULT == "abort":
            os.abort()
        time.sleep(600 * (FAULT == "hang"))
        told = {
            "version": __version__,
            "network": network.flags,
            "flags": sorted(config.flags),
            "profiles": config.profiles,
            "workspace": config.workspace,
            "dla": config.DLA_core if config.default_device_type == DeviceType.DLA else None,
            "fp32": [each.name for each in network.layers if each.precision == float32 and each.typed == {0: float32}],
            "built_in": os.path.expanduser("~"),
        }
        return json.dumps(told).encode() + b"\n" + network.model

    if V < (10, 0):

        def build_engine(self, network, config):
            plan = self._build(network, config)
            return plan and SimpleNamespace(serialize=lambda: plan)

    if V >= (8, 0):
        num_DLA_cores = int(os.environ.get("FAKE_DLA_CORES", 0))

        def build_serialized_network(self, network, config):
            return self._build(network, config)


class Runtime:
    def __init__(self, logger):
        pass

    def deserialize_cuda_engine(self, serialized_engine):
        told, _, model = serialized_engine.partition(b"\n")
        return _Engine(model) if json.loads(told)["version"] == __version__ else None


class _Engine:
    def __init__(self, model):
        import onnxruntime

        self.session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
        self.inputs = [port.name for port in self.session.get_inputs()]
        # Bindings come in no promised order.
        self.ports = {port.name: port for port in self.session.get_outputs() + self.session.get_inputs()}
        self.names = list(self.ports)

    def _dtype(self, name):
        return DataType(_TYPES[self.ports[name].type[len("tensor(") : -1]])

    def _shape(self, name):
        return tuple(size if isinstance(size, int) else -1 for size in self.ports[name].shape)

    def create_execution_context(self):
        return _Context(self)

    if V >= (8, 5):

        def get_tensor_dtype(self, name):
            return self._dtype(name)

    else:
        num_bindings = property(lambda self: len(self.names))

        def get_binding_index(self, name):
            return self.names.index(name)

        def get_binding_name(self, index):
            return self.names[index]

        def get_binding_dtype(self, index):
            return self._dtype(self.names[index])

        def get_binding_shape(self, index):
            return self._shape(self.names[index])


class _Context:
    def __init__(self, engine):
        self.engine, self.addresses, self.allocators = engine, {}, {}
        self.shapes = {name: engine._shape(name) for name in engine.inputs}

    def _set(self, name, shape):
        self.shapes[name] = tuple(shape)
        return all(fixed in (-1, size) for fixed, size in zip(self.engine._shape(name), shape))

    def _get(self, name):
        """A named axis follows from the inputs; any other depends on the data."""
        ports = self.engine.ports
        named = {axis: size for key, shape in self.shapes.items() for axis, size in zip(ports[key].shape, shape)}
        return tuple(axis if isinstance(axis, int) else named.get(axis, -1) for axis in ports[name].shape)

    def _execute(self):
        import numpy as np

        feed = {}
        for name, shape in self.shapes.items():
            feed[name] = array = np.empty(shape, self.engine._dtype(name).value)
            ctypes.memmove(array.ctypes.data, self.addresses[name], array.nbytes)
        for port, array in zip(self.engine.session.get_outputs(), self.engine.session.run(None, feed)):
            data = (array + 1 if FAULT == "wrong" else array).tobytes()
            allocator = self.allocators.get(port.name)
            if allocator:
                self.addresses[port.name] = allocator.reallocate_output(port.name, 0, len(data), 256)
                allocator.notify_shape(port.name, array.shape)
            ctypes.memmove(self.addresses[port.name], data, len(data))
        return True

    if V >= (8, 5):

        def set_input_shape(self, name, shape):
            return self._set(name, shape)

        def get_tensor_shape(self, name):
            return self._get(name)

        def set_tensor_address(self, name, memory):
            self.addresses[name] = memory
            return True

        def set_output_allocator(self, name, output_allocator):
            self.allocators[name] = output_allocator
            return True

        def execute_async_v3(self, stream_handle):
            return self._execute()

    else:

        def set_binding_shape(self, binding, shape):
            return self._set(self.engine.names[binding], shape)

        def get_binding_shape(self, binding):
            return self._get(self.engine.names[binding])

        def execute_async_v2(self, bindings, stream_handle, input_consumed=None):
            self.addresses = dict(zip(self.engine.names, bindings))
            return self._execute()

#!/usr/bin/env python3
"""Runs and times the model.engine beside this script. Tensors are .npy files, as the engine takes and gives them.

It needs only Python 3.6, TensorRT and the NVIDIA driver.
"""

import argparse
import ast
import ctypes
import os
import struct
import sys
import time
from typing import TYPE_CHECKING, Any, Dict, List, NamedTuple, Optional, Sequence, Tuple

HERE = os.path.dirname(os.path.abspath(__file__))
if TYPE_CHECKING:
    from edgedeploy_trt.scripts import nvidia_stack as stack
else:
    sys.path.insert(0, HERE)
    import nvidia_stack as stack

MAGIC = b"\x93NUMPY\x01\x00"
DESCRIPTORS = {"FLOAT": "<f4", "HALF": "<f2", "INT8": "|i1", "UINT8": "|u1", "INT32": "<i4", "INT64": "<i8"}
DESCRIPTORS["BOOL"] = "|b1"
WARM_UP_RUNS, WARM_UP_SECONDS = 3, 0.2


class Tensor(NamedTuple):
    descriptor: str
    shape: Tuple[int, ...]
    data: bytes


def byte_size(descriptor: str, shape: Sequence[int]) -> int:
    size = int(descriptor[2:])
    for dim in shape:
        size *= dim
    return size


def read_npy(path: str) -> Tensor:
    with open(path, "rb") as file:
        if file.read(len(MAGIC)) != MAGIC:
            raise stack.Failure(f"{path} is not a .npy file")
        header = ast.literal_eval(file.read(struct.unpack("<H", file.read(2))[0]).decode("latin1"))
        tensor = Tensor(header["descr"], header["shape"], file.read())
    plain = tensor.descriptor in DESCRIPTORS.values() and not header["fortran_order"]
    if not plain or len(tensor.data) != byte_size(tensor.descriptor, tensor.shape):
        raise stack.Failure(f"{path} must hold a whole C-ordered array, of a type that TensorRT takes")
    return tensor


def write_npy(path: str, tensor: Tensor) -> None:
    header = repr({"descr": tensor.descriptor, "fortran_order": False, "shape": tensor.shape}).encode()
    header += b" " * (-(len(header) + len(MAGIC) + 3) % 64) + b"\n"
    stack.write_whole(path, MAGIC + struct.pack("<H", len(header)) + header + tensor.data)


class Engine:
    """A loaded engine and its buffers on the GPU, which last as long as the process."""

    def __init__(self, folder: str, module: Optional[str] = None) -> None:
        spec = stack.read_spec(folder)
        self.inputs = [port["name"] for port in spec["inputs"]]
        self.outputs = spec["outputs"]
        self.cuda = stack.Cuda()
        self.cuda.activate()
        trt = stack.import_tensorrt([module or (stack.RTX if spec["tensorrt"] == "rtx" else stack.CLASSIC)])
        stack.load_plugins(trt, folder, spec)
        self._runtime = trt.Runtime(stack.logger(trt))
        if spec["dla_core"]:
            self._runtime.DLA_core = spec["dla_core"]
        with open(os.path.join(folder, stack.ENGINE), "rb") as file:
            self._engine = self._runtime.deserialize_cuda_engine(file.read())
        self._context = None if self._engine is None else self._engine.create_execution_context()
        if self._context is None:
            raise stack.failure("TensorRT could not load the engine")
        self._by_name = hasattr(self._context, "execute_async_v3")  # from 8.5; before, tensors are numbered bindings
        self._stream = self.cuda.create("cuStreamCreate", 0)
        self._buffers: Dict[str, Tuple[int, int]] = {}  # address, bytes
        self._shapes: Dict[str, Tuple[int, ...]] = {}
        self._allocator = self._make_allocator(trt) if self._by_name else None

    def _make_allocator(self, trt: Any) -> Any:
        """For outputs whose size only the run knows."""
        owner = self

        class Allocator(trt.IOutputAllocator):  # type: ignore[misc]
            def __init__(self) -> None:
                trt.IOutputAllocator.__init__(self)

            def reallocate_output(self, name: str, memory: Any, size: int, alignment: int) -> int:
                return owner._reserve(name, size)

            def reallocate_output_async(self, name: str, memory: Any, size: int, alignment: int, stream: Any) -> int:
                return owner._reserve(name, size)

            def notify_shape(self, name: str, shape: Any) -> None:
                owner._shapes[name] = tuple(shape)

        return Allocator()

    def _reserve(self, name: str, size: int) -> int:
        address, held = self._buffers.get(name, (0, -1))
        if held < size:
            if address:
                self.cuda.call("cuMemFree_v2", ctypes.c_uint64(address))
            address = self.cuda.create("cuMemAlloc_v2", ctypes.c_size_t(max(size, 1))).value or 0
            self._buffers[name] = (address, size)
        return address

    def _descriptor(self, name: str) -> str:
        engine: Any = self._engine
        index = None if self._by_name else engine.get_binding_index(name)
        kind = engine.get_tensor_dtype(name) if self._by_name else engine.get_binding_dtype(index)
        return DESCRIPTORS[str(kind).rpartition(".")[2]]

    def _bind(self, feed: Sequence[Tensor]) -> None:
        engine: Any = self._engine
        context: Any = self._context
        for name, tensor in zip(self.inputs, feed):
            if tensor.descriptor != self._descriptor(name):
                raise stack.Failure(f"input '{name}' is {tensor.descriptor}, and must be {self._descriptor(name)}")
            if self._by_name:
                fits = context.set_input_shape(name, tensor.shape)
            else:
                index = engine.get_binding_index(name)
                fixed = tuple(engine.get_binding_shape(index))
                fits = context.set_binding_shape(index, tensor.shape) if -1 in fixed else fixed == tensor.shape
            if not fits:
                raise stack.Failure(f"the engine does not take the shape {list(tensor.shape)} for input '{name}'")
            self._reserve(name, len(tensor.data))
        for name in self.outputs:
            if self._by_name:
                shape = tuple(context.get_tensor_shape(name))
            else:
                shape = tuple(context.get_binding_shape(engine.get_binding_index(name)))
            self._shapes[name] = shape
            if -1 in shape:
                context.set_output_allocator(name, self._allocator)
            else:
                self._reserve(name, byte_size(self._descriptor(name), shape))
        if self._by_name:
            for name in self.inputs + [name for name in self.outputs if -1 not in self._shapes[name]]:
                context.set_tensor_address(name, self._buffers[name][0])

    def run(self, feed: Sequence[Tensor]) -> List[Tensor]:
        engine: Any = self._engine
        context: Any = self._context
        self._bind(feed)
        for name, tensor in zip(self.inputs, feed):
            address = ctypes.c_uint64(self._buffers[name][0])
            self.cuda.call("cuMemcpyHtoD_v2", address, tensor.data, ctypes.c_size_t(len(tensor.data)))
        if self._by_name:
            started = context.execute_async_v3(self._stream.value)
        else:
            addresses = [self._buffers[engine.get_binding_name(index)][0] for index in range(engine.num_bindings)]
            started = context.execute_async_v2(addresses, self._stream.value)
        if not started:
            raise stack.failure("TensorRT could not run the engine")
        self.cuda.call("cuStreamSynchronize", self._stream)
        results = []
        for name in self.outputs:
            descriptor, shape = self._descriptor(name), self._shapes[name]
            host = ctypes.create_string_buffer(byte_size(descriptor, shape))
            if len(host):
                address = ctypes.c_uint64(self._buffers[name][0])
                self.cuda.call("cuMemcpyDtoH_v2", host, address, ctypes.c_size_t(len(host)))
            results.append(Tensor(descriptor, shape, host.raw))
        return results

    def time(self, feed: Sequence[Tensor], runs: int) -> List[float]:
        """Milliseconds from inputs in host memory to outputs in host memory, one inference at a time."""
        start, done = time.perf_counter(), 0
        while done < WARM_UP_RUNS or time.perf_counter() - start < WARM_UP_SECONDS:
            self.run(feed)
            done += 1
        latencies = []
        for _ in range(runs):
            start = time.perf_counter()
            self.run(feed)
            latencies.append((time.perf_counter() - start) * 1000)
        return latencies


def run(folder: str, tensors: str, feeds: int, runs: int = 0, module: Optional[str] = None) -> Dict[str, Any]:
    """Reads `tensors`/in-FEED-INDEX.npy and writes out-FEED-INDEX.npy, in engine.json's order. Times the first feed."""
    engine = Engine(folder, module)
    latencies: List[float] = []
    for number in range(feeds):
        feed = [read_npy(os.path.join(tensors, f"in-{number}-{index}.npy")) for index in range(len(engine.inputs))]
        for index, tensor in enumerate(engine.run(feed)):
            write_npy(os.path.join(tensors, f"out-{number}-{index}.npy"), tensor)
        if runs and number == 0:
            latencies = engine.time(feed, runs)
    return {"gpu": engine.cuda.describe(), "latencies_ms": latencies}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("inputs", nargs="*", metavar="IN.npy", help="one for each input, in engine.json's order")
    parser.add_argument("--out", default=".", metavar="DIR", help="gets out-0.npy and so on, in engine.json's order")
    parser.add_argument("--runs", type=int, default=0, help="also time this many runs")
    parser.add_argument("--module", choices=[stack.CLASSIC, stack.RTX], help="the TensorRT that built the engine")
    arguments = parser.parse_args()
    try:
        engine = Engine(HERE, arguments.module)
        if len(arguments.inputs) != len(engine.inputs):
            parser.error(f"give one file for each of {engine.inputs!a}")
        feed = [read_npy(path) for path in arguments.inputs]
        os.makedirs(arguments.out, exist_ok=True)
        for index, tensor in enumerate(engine.run(feed)):
            write_npy(os.path.join(arguments.out, f"out-{index}.npy"), tensor)
            print(f"out-{index}.npy: {engine.outputs[index]!a} {list(tensor.shape)}")
        if arguments.runs > 0:
            latencies = sorted(engine.time(feed, arguments.runs))
            print(f"median {latencies[len(latencies) // 2]:.3f} ms, with transfers")
    except (stack.Failure, OSError) as error:
        stack.say(f"error: {error}")
        return getattr(error, "exit_code", 1)
    return 0


if __name__ == "__main__":
    sys.exit(main())

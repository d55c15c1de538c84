"""Runs an engine on two CUDA streams in turn, so that one batch is copied while the other is computed."""

import ctypes
from typing import Any, Collection, Dict, Optional, Tuple

import numpy as np
from nvidia_stack import Failure, failure
from run_engine import Engine, byte_size

_NON_BLOCKING = 1  # CUstream_flags
_SLEEPS, _UNTIMED = 1, 2  # CUevent_flags. Without the first, a wait spins on a core
_THREAD_LOCAL = 1  # CUstreamCaptureMode
Shape = Tuple[int, ...]


class Lane:
    """A stream, with pinned memory and a twin of it on the GPU for each tensor. Both last as long as the process."""

    def __init__(self, cuda: Any) -> None:
        self._cuda, self.stream = cuda, cuda.create("cuStreamCreate", _NON_BLOCKING)
        self._done = cuda.create("cuEventCreate", _SLEEPS | _UNTIMED)
        self._room: Dict[str, Tuple[Any, ctypes.c_uint64]] = {}
        self.arrays: Dict[str, Any] = {}  # in the pinned memory

    def reserve(self, name: str, descriptor: str, shape: Shape) -> Any:
        size = byte_size(descriptor, shape)
        if name not in self._room or len(self._room[name][0]) < size:
            if name in self._room:
                self._cuda.call("cuMemFreeHost", ctypes.c_void_p(self._room[name][0].ctypes.data))
                self._cuda.call("cuMemFree_v2", self._room[name][1])
            room = max(size, 1)
            host, twin = (
                self._cuda.create(each, ctypes.c_size_t(room)) for each in ("cuMemAllocHost_v2", "cuMemAlloc_v2")
            )
            pinned: Any = (ctypes.c_uint8 * room).from_address(host.value)
            self._room[name] = np.frombuffer(pinned, np.uint8), ctypes.c_uint64(twin.value)
        self.arrays[name] = self._room[name][0][:size].view(descriptor).reshape(shape)
        return self.arrays[name]

    def copy(self, name: str, way: str, to: Optional[int] = None, source: Optional[int] = None) -> None:
        """`way` is the driver's word for it. On the GPU, the end that has no address is the twin."""
        array, twin = self.arrays[name], self._room[name][1]
        host = ctypes.c_void_p(array.ctypes.data)
        on_gpu: Any = [twin if each is None else ctypes.c_uint64(each) for each in (to, source)]
        ends = {"HtoD": [twin, host], "DtoH": [host, twin], "DtoD": on_gpu}[way]
        if array.nbytes:
            self._cuda.call(f"cuMemcpy{way}Async_v2", *ends, ctypes.c_size_t(array.nbytes), self.stream)

    def mark_done(self) -> None:
        self._cuda.call("cuEventRecord", self._done, self.stream)

    def wait(self) -> Dict[str, Any]:
        """Its arrays hold until the lane's next turn."""
        self._cuda.call("cuEventSynchronize", self._done)
        return self.arrays


class Streams:
    """Only the `wanted` outputs come back. The engine's own buffers never move, which a CUDA graph relies on."""

    def __init__(self, folder: str, wanted: Collection[str], is_fixed: bool) -> None:
        self._engine = engine = Engine(folder)
        (self.input,), self._outputs = engine.inputs, [name for name in engine.outputs if name in wanted]
        self.descriptor, self._cuda = engine.descriptor(self.input), engine.cuda
        self.lanes = [Lane(self._cuda), Lane(self._cuda)]
        self._engine_is_free = self._cuda.create("cuEventCreate", _UNTIMED)
        self._may_capture = is_fixed
        self._shape: Optional[Shape] = None
        self._graph: Any = None

    def _captured(self, stream: Any) -> Any:
        """The run as a CUDA graph, which starts with one call and not one for each layer. None if it cannot be one."""
        cuda, graph = self._cuda, ctypes.c_void_p()
        try:
            cuda.call("cuStreamBeginCapture_v2", stream, _THREAD_LOCAL)
            is_whole = self._engine.enqueue(stream)
            cuda.call("cuStreamEndCapture", stream, ctypes.byref(graph))
            if is_whole and cuda.has("cuGraphInstantiateWithFlags"):  # from CUDA 11.4
                return cuda.create("cuGraphInstantiateWithFlags", graph, ctypes.c_ulonglong(0))
            return cuda.create("cuGraphInstantiate", graph, None, None, ctypes.c_size_t(0)) if is_whole else None
        except Failure:  # as where a layer waits for the host
            return None

    def _compute(self, stream: Any) -> None:
        if self._graph:
            self._cuda.call("cuGraphLaunch", self._graph, stream)
        elif not self._engine.enqueue(stream):
            raise failure("TensorRT could not run the engine")
        elif self._may_capture:  # only after a run, in which TensorRT has set itself up
            self._may_capture, self._graph = False, self._captured(stream)

    def start(self, lane: Lane) -> None:
        """On the input that has been written to the lane's pinned memory."""
        engine, shape = self._engine, lane.arrays[self.input].shape
        lane.copy(self.input, "HtoD")
        if shape != self._shape:
            engine.bind([(self.descriptor, shape)])
            self._shape = shape
            self._may_capture &= all(-1 not in each for each in engine.shapes.values())
        self._cuda.call("cuStreamWaitEvent", lane.stream, self._engine_is_free, 0)
        lane.copy(self.input, "DtoD", to=engine.buffers[self.input][0])
        self._compute(lane.stream)
        for name in self._outputs:
            if name not in lane.arrays or lane.arrays[name].shape != engine.shapes[name]:
                lane.reserve(name, engine.descriptor(name), engine.shapes[name])
            lane.copy(name, "DtoD", source=engine.buffers.get(name, (0,))[0])
        self._cuda.call("cuEventRecord", self._engine_is_free, lane.stream)
        for name in self._outputs:
            lane.copy(name, "DtoH")
        lane.mark_done()

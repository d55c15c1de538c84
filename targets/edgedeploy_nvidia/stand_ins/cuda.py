"""Stands in for the CUDA driver, on host memory.

A stream does its work as late as CUDA allows: when something waits for it. So a missing wait gives a wrong result.
"""

import ctypes
import functools
import itertools
from typing import Any, Callable, Dict, List, Optional

from simulated_worker import no_stand_in

from .meter import meter

Work = Callable[[], Any]
_NOT_CAPTURABLE = 901  # CUDA_ERROR_STREAM_CAPTURE_INVALIDATED


class Stream:
    def __init__(self) -> None:
        self._queued: List[Work] = []
        self.added = self._done = 0
        self.capture: Optional[List[Optional[Work]]] = None  # None in it is work that no graph can hold

    def add(self, work: Work) -> None:
        if self.capture is None:
            self._queued.append(work)
            self.added += 1
        else:
            self.capture.append(work)

    def finish(self, count: Optional[int] = None) -> None:
        while self._queued and (count is None or self._done < count):
            self._done += 1
            self._queued.pop(0)()


objects: Dict[int, Any] = {0: Stream()}  # by their handles, and memory by its address
_handles = itertools.count(1)


def _number(argument: Any) -> int:
    return (
        ctypes.addressof(argument) if isinstance(argument, ctypes.Array) else getattr(argument, "value", argument) or 0
    )


def _give(pointer: Any, made: Any) -> None:
    pointer._obj.value = ctypes.addressof(made) if isinstance(made, ctypes.Array) else next(_handles)
    objects[pointer._obj.value] = made


def _allocate(pointer: Any, size: Any) -> None:
    _give(pointer, ctypes.create_string_buffer(_number(size)))


def _finish_all() -> None:
    for each in list(objects.values()):
        if isinstance(each, Stream):
            each.finish()


def _free(address: Any) -> None:
    _finish_all()
    del objects[_number(address)]


def _copy(to: Any, source: Any, size: Any) -> None:
    ctypes.memmove(_number(to), source if isinstance(source, bytes) else _number(source), _number(size))


def _copy_later(to: Any, source: Any, size: Any, stream: Any) -> None:
    objects[_number(stream)].add(functools.partial(_copy, to, source, size))


def _record(event: Any, stream: Any) -> None:
    own = objects[_number(stream)]
    objects[_number(event)] = functools.partial(own.finish, own.added)


def _begin_capture(stream: Any, mode: Any) -> None:
    objects[_number(stream)].capture = []


def _end_capture(stream: Any, graph: Any) -> Optional[int]:
    own = objects[_number(stream)]
    works, own.capture = own.capture, None
    _give(graph, works)
    return _NOT_CAPTURABLE if None in works else None


def _launch(graph: Any, stream: Any) -> None:
    for work in objects[_number(graph)]:
        objects[_number(stream)].add(work)


CALLS: Dict[str, Callable[..., Any]] = {
    "cuInit": lambda flags: None,
    "cuGetErrorString": lambda error, text: None,
    "cuDeviceGet": lambda device, ordinal: None,
    "cuDevicePrimaryCtxRetain": lambda context, device: _give(context, None),
    "cuCtxSetCurrent": lambda context: None,
    "cuMemAlloc_v2": _allocate,
    "cuMemAllocHost_v2": _allocate,
    "cuMemFree_v2": _free,
    "cuMemFreeHost": _free,
    "cuMemcpyHtoD_v2": _copy,
    "cuMemcpyDtoH_v2": _copy,
    "cuMemcpyHtoDAsync_v2": _copy_later,
    "cuMemcpyDtoHAsync_v2": _copy_later,
    "cuMemcpyDtoDAsync_v2": _copy_later,
    "cuStreamCreate": lambda stream, flags: _give(stream, Stream()),
    "cuStreamSynchronize": lambda stream: objects[_number(stream)].finish(),
    "cuStreamWaitEvent": lambda stream, event, flags: objects[_number(stream)].add(objects[_number(event)]),
    "cuEventCreate": lambda event, flags: _give(event, lambda: None),
    "cuEventRecord": _record,
    "cuEventSynchronize": lambda event: objects[_number(event)](),
    "cuStreamBeginCapture_v2": _begin_capture,
    "cuStreamEndCapture": _end_capture,
    "cuGraphInstantiateWithFlags": lambda made, graph, flags: _give(made, objects[_number(graph)]),
    "cuGraphLaunch": _launch,
}


class Driver:
    def __getattr__(self, name: str) -> Callable[..., int]:
        if name not in CALLS:
            no_stand_in(f"CUDA's {name}")

        def call(*arguments: Any) -> int:
            with meter.off_the_clock():
                return CALLS[name](*arguments) or 0

        return call

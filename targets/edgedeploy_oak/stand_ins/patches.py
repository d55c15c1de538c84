"""Puts the stand-ins and the meter into depthai's own classes."""

import threading
import time
from collections.abc import Callable
from typing import Any

import depthai as dai
from simulated_worker import ask, no_stand_in

from . import queues
from .cameras import Camera, Device, StereoDepth
from .meter import bytes_of, meter
from .networks import DetectionNetwork, NeuralNetwork
from .queues import rigs
from .rig import Rig
from .script import Script

STAND_INS = {each.stands_for: each for each in (Camera, StereoDepth, NeuralNetwork, DetectionNetwork, Script)}
CRASHING = ("AutoCalibration",)  # in a pipeline with no device
SEARCHING = ("DeviceBase", "DeviceBootloader", "XLinkConnection", "RemoteConnection", "getModelFromZoo")
_thread = threading.local()


def _rig(pipeline: dai.Pipeline | None = None) -> Rig:
    """Ports and `getParentPipeline` do not lead to the application's own object, so theirs is the thread's last."""
    _thread.rig = next((each for each in rigs if each.pipeline is pipeline), None) or getattr(_thread, "rig", rigs[-1])
    return _thread.rig


def _is_on_device(port: Any) -> bool:
    node = port.getParent()
    return any(node is each for rig in rigs for each in rig.nodes)


def _counter(total: str | None) -> Callable[[Any], None]:
    def count(message: Any) -> None:
        meter.moved()
        if total:
            with meter.off_the_clock():
                meter.add(total, bytes_of(message))

    return count


def _init(real: Any) -> Any:
    def init(pipeline: dai.Pipeline, given: Any = True, **keywords: Any) -> None:
        real(pipeline, createImplicitDevice=False)
        given = next(iter(keywords.values()), given)
        rigs.append(Rig(pipeline, given if isinstance(given, Device) else Device()))
        _rig(pipeline)

    return init


def _create(real: Any) -> Any:
    def create(pipeline: dai.Pipeline, kind: Any, *arguments: Any, **keywords: Any) -> Any:
        rig = _rig(pipeline)
        if kind in STAND_INS:
            return STAND_INS[kind](rig)
        if kind.__module__.partition(".")[0] != "depthai":  # the application's own host node
            return real(pipeline, kind, *arguments, **keywords)
        if not hasattr(kind, "setRunOnHost") or kind.__name__ in CRASHING:
            no_stand_in(f"the node {kind.__name__}")
        try:
            node = rig.add(kind, *arguments, **keywords)
        except RuntimeError:
            no_stand_in(f"the node {kind.__name__}")
        node.setRunOnHost(True)
        rig.lossy += [node.inputDetectionFrame] if kind is dai.node.ObjectTracker else []
        return node

    return create


def _link(real: Any) -> Any:
    def link(output: dai.Node.Output, input: dai.Node.Input) -> None:
        real(output, input)
        crossing = {(True, False): "from_device", (False, True): "to_device"}
        input.addCallback(_counter(crossing.get((_is_on_device(output), _is_on_device(input)))))
        _rig().linked.append(input)

    return link


def _output_queue(real: Any) -> Any:
    def create(output: dai.Node.Output, *arguments: Any, **keywords: Any) -> dai.MessageQueue:
        queue = real(output, *arguments, **keywords)
        queue.addCallback(_counter("from_device" if _is_on_device(output) else None))
        queues.watch(queue, _rig())
        return queue

    return create


def _input_queue(real: Any) -> Any:
    def create(entry: dai.Node.Input, maxSize: int = 16, blocking: bool = False) -> dai.InputQueue:
        entry.addCallback(_counter("to_device" if _is_on_device(entry) else None))
        _rig().linked.append(entry)
        return real(entry, maxSize, True)

    return create


def _start(real: Any) -> Any:
    def start(pipeline: dai.Pipeline) -> None:
        rig = _rig(pipeline)
        for entry in rig.linked:  # every frame is processed, however slow the stand-ins are
            entry.setBlocking(entry.getBlocking() or not any(entry is each for each in rig.lossy))
        meter.moved()
        # depthai 3.12 fills a node's properties only after it has started the node's thread, which reads them. Now and
        # then ImageManip crashes on that. Serialising fills them first, and the second filling changes nothing.
        pipeline.build()
        pipeline.serializeToJson(False)
        real(pipeline)
        meter.start_clock()

    return start


def _is_running(real: Any) -> Any:
    return lambda pipeline: real(pipeline) and not queues.are_over()


def _wait(real: Any) -> Any:
    def wait(pipeline: dai.Pipeline) -> None:
        while pipeline.isRunning():
            pipeline.processTasks()
            time.sleep(0.01)
        pipeline.stop()
        real(pipeline)

    return wait


def _run(pipeline: dai.Pipeline) -> None:
    pipeline.start()
    pipeline.wait()


def _start_thread(real: Any) -> Any:
    """The application's threads are on the clock, and from then on so is the one that starts them."""

    def start(thread: threading.Thread) -> None:
        def timed(run: Callable[[], None] = thread.run) -> None:
            meter.start_clock()
            try:
                run()
            finally:
                meter.stop_clock()

        thread.run = timed  # type: ignore[method-assign]
        meter.stop_clock()
        real(thread)
        meter.start_clock()

    return start


def install() -> list[str]:
    patches: dict[Any, dict[str, Callable[[Any], Any]]] = {
        dai.Pipeline: {
            "__init__": _init,
            "create": _create,
            "start": _start,
            "isRunning": _is_running,
            "wait": _wait,
            "run": lambda real: _run,
            "getDefaultDevice": lambda real: lambda pipeline: _rig(pipeline).device,
        },
        dai.Node.Output: {"link": _link, "createOutputQueue": _output_queue},
        dai.Node.Input: {"createInputQueue": _input_queue},
        dai.MessageQueue: {
            "get": queues.waiting(),
            "getAll": queues.waiting(lambda message: [message] if message else []),
            **dict.fromkeys(("tryGet", "tryGetAll", "has"), queues.polling),
        },
        threading.Thread: {"start": _start_thread},
        dai: {"Device": lambda real: Device},
    }
    for owner, own in patches.items():
        for name, patch in own.items():
            setattr(owner, name, patch(getattr(owner, name)))
    for name in SEARCHING:
        setattr(dai, name, Refused(name))
    count = len(ask("cameras"))
    return [f"--device={index}" for index in range(count) if count > 1]


class Refused:
    def __init__(self, name: str) -> None:
        self._name = name

    def __call__(self, *arguments: Any, **keywords: Any) -> None:
        no_stand_in(f"depthai's {self._name}")

    def __getattr__(self, name: str) -> "Refused":
        return Refused(f"{self._name}.{name}")


def report() -> dict[str, float]:
    meter.stop_clock()
    return meter.report()

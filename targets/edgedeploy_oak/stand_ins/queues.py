"""The host's ends of a simulated pipeline. They lose nothing, wait for the slow stand-ins, and end with the video."""

import time
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import depthai as dai
from simulated_worker import refuse

from .meter import meter
from .rig import Rig

END_SECONDS = 0.3  # without work, after which all that the last frame gives has arrived
STALL_SECONDS = 10  # likewise, after which no message will ever come
UNREAD_ROOM = 64  # messages in a queue that does not block, until the application first reads it
_STEP = timedelta(milliseconds=50)
_POLL_SECONDS = 0.005

rigs: list[Rig] = []
_watched: dict[int, tuple[dai.MessageQueue, Rig]] = {}  # by the queue's id
_get = dai.MessageQueue.get


def watch(queue: dai.MessageQueue, rig: Rig) -> None:
    _watched[id(queue)] = queue, rig
    if not queue.getBlocking():
        queue.setMaxSize(max(queue.getMaxSize(), UNREAD_ROOM))


def are_over() -> bool:
    """Whether every video has ended, and the application has read all that came of it."""
    filming = [rig for rig in rigs if rig.films and not rig.device.isClosed()]
    if not filming or not all(rig.has_ended for rig in filming) or meter.idle_seconds() < END_SECONDS:
        return False
    return not any(not queue.isClosed() and queue.getBlocking() and queue.getSize() for queue, _ in _watched.values())


def _awaited(queue: dai.MessageQueue, rig: Rig, timeout: timedelta | None) -> Any:
    """The stand-ins' time does not count towards the timeout. After the last frame, the thread ends."""
    start, longest = time.monotonic(), STALL_SECONDS if timeout is None else timeout.total_seconds()
    while (message := _get(queue, _STEP)) is None:
        idle = min(meter.idle_seconds(), time.monotonic() - start)
        if rig.has_ended and meter.idle_seconds() >= END_SECONDS:
            raise SystemExit
        if idle >= min(longest, STALL_SECONDS):
            if longest < STALL_SECONDS:
                return None
            hint = "check that each node's inputs are linked, and that the application reads every queue that blocks"
            refuse("stalled", "the application waits for a message, and its pipeline has come to a stop", hint)
    return message


def waiting(wrap: Callable[[Any], Any] = lambda message: message) -> Callable[[Any], Any]:
    """For `get` and its like."""

    def patch(real: Any) -> Any:
        def get(queue: dai.MessageQueue, timeout: timedelta | None = None) -> Any:
            with meter.off_the_clock():
                if id(queue) not in _watched:
                    return real(queue) if timeout is None else real(queue, timeout)
                queue.setBlocking(True)
                return wrap(_awaited(*_watched[id(queue)], timeout))

        return get

    return patch


def polling(real: Any) -> Any:
    """For `tryGet` and its like."""

    def poll(queue: dai.MessageQueue) -> Any:
        with meter.off_the_clock():
            if id(queue) in _watched:
                queue.setBlocking(True)
            if not (found := real(queue)):
                if id(queue) in _watched and are_over():
                    raise SystemExit
                time.sleep(_POLL_SECONDS)
            return found

    return poll

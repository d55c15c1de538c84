"""Opens OAK cameras, reconnects one that is lost, and merges the entries of several."""

import atexit
import contextlib
import itertools
import queue
import sys
import threading
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any

import depthai as dai

from .messages import Entry, Size

RECONNECT_SECONDS = 60  # a PoE camera takes about half of that to start again
Entries = Generator[Entry, None, None]
Stream = Callable[[dai.Device], Entries]


@contextlib.contextmanager
def opened(address: str | None) -> Iterator[dai.Device]:
    device = dai.Device(dai.DeviceInfo(address)) if address else dai.Device()
    with device:
        if device.getPlatform() != dai.Platform.RVC2:
            raise RuntimeError(f"this is an {device.getPlatform().name} device, and a blob runs only on RVC2")
        try:
            yield device
        except dai.MessageQueue.QueueException:
            raise RuntimeError("the device has stopped its pipeline, or the link to it is lost") from None


def view_size(device: dai.Device, wanted: Size) -> Size:
    """A colour sensor that has no mode as large gives all that it has."""
    (sensor,) = (each for each in device.getConnectedCameraFeatures() if each.socket == dai.CameraBoardSocket.CAM_A)
    fits = any(each.width >= wanted[0] and each.height >= wanted[1] for each in sensor.configs)
    return wanted if fits else (sensor.width, sensor.height)


def _tracked(holder: Entry) -> Iterator[Entry]:
    for each in (*holder.get("detections", ()), *holder.get("results", {}).values()):
        yield from [each] if "track_id" in each else ()
        yield from _tracked(each)


def _from_camera(stream: Stream, address: str | None) -> Entries:
    """A camera that has given a result is opened again when it is lost. Its tracker then starts with new numbers."""
    frames, deadline, last_track = itertools.count(), 0.0, 0
    while True:
        earlier_tracks, has_run = last_track, False
        try:
            with opened(address) as device, contextlib.closing(stream(device)) as entries:
                address = address or device.getDeviceId()
                for entry in entries:
                    has_run = True
                    for each in _tracked(entry):
                        each["track_id"] += earlier_tracks
                        last_track = max(last_track, each["track_id"])
                    yield {"frame": next(frames), **entry}
            return
        except (RuntimeError, TimeoutError) as error:
            if has_run:
                print(f"warning: camera {address} is lost ({error}); reconnecting", file=sys.stderr)
                deadline = time.monotonic() + RECONNECT_SECONDS
            elif time.monotonic() > deadline:
                if deadline:
                    raise RuntimeError(f"camera {address} is not back after {RECONNECT_SECONDS} s: {error}") from None
                raise
            time.sleep(1)


def _merged(cameras: Sequence[Entries]) -> Entries:
    """Each is read by a thread of its own. An error of any ends them all."""
    events: queue.Queue[Any] = queue.Queue(len(cameras))
    is_over = threading.Event()

    def put(event: Any) -> bool:
        while not is_over.is_set():
            with contextlib.suppress(queue.Full):
                events.put(event, timeout=0.1)
                return True
        return False

    def read(index: int, entries: Entries) -> None:
        try:
            with contextlib.closing(entries):
                all(put({"camera": index, **entry}) for entry in entries)
        except Exception as error:
            put(error)
        finally:
            put(None)

    threads = [threading.Thread(target=read, args=each, daemon=True) for each in enumerate(cameras)]

    @atexit.register  # a thread that Python cuts off inside depthai aborts the process
    def close() -> None:
        is_over.set()
        for thread in threads:
            thread.join(5)

    try:
        for thread in threads:
            thread.start()
        for _ in threads:
            for event in iter(events.get, None):
                if isinstance(event, Exception):
                    raise event
                yield event
    finally:
        atexit.unregister(close)
        close()


def from_cameras(stream: Stream, addresses: Sequence[str]) -> Entries:
    """`stream` gives one device's entries. With several cameras, each entry has `camera`, counted from 0."""
    cameras = [_from_camera(stream, each) for each in addresses or [""]]
    return _merged(cameras) if cameras[1:] else cameras[0]

"""An application's sources, with OpenCV itself reading an MJPEG camera on loopback."""

import contextlib
import http.server
import io
import queue
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from PIL import Image

from edgedeploy.standalone.application import sources
from edgedeploy.standalone.application.batches import Batches
from tests.support.simulation import film


@contextlib.contextmanager
def camera():
    """Gives its address, and its state: the `grey` that it shows, and whether it `is_up`."""
    state = {"grey": 0, "is_up": True}

    class Stream(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if state["is_up"] else 503)
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
            self.end_headers()
            with contextlib.suppress(OSError):
                while state["is_up"]:
                    Image.new("RGB", (64, 48), (state["grey"],) * 3).save(file := io.BytesIO(), "JPEG")
                    head = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % file.tell()
                    self.wfile.write(head + file.getvalue() + b"\r\n")
                    time.sleep(0.002)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Stream) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://user:secret@127.0.0.1:{server.server_port}/", state
        finally:
            state["is_up"] = False
            server.shutdown()


def watched(source, seen):
    for frame in source:
        yield frame
        seen.put(frame and int(frame.pixels.mean()))


def test_stale_frames_are_dropped_and_a_lost_camera_is_reconnected_or_is_an_error(monkeypatch, capsys):
    monkeypatch.setattr(sources, "PAUSE_SECONDS", 0.01)
    seen = queue.Queue()

    def until(is_it):
        while not is_it(seen.get(timeout=60)):
            pass

    with camera() as (address, state), Batches([watched(*sources.sources_of((), address), seen)], 4) as batches:
        (first,) = batches.take(wait=True)
        state["grey"] = 200
        until(lambda grey: grey > 190)
        (newest,) = batches.take(wait=True)
        assert (newest.pixels.mean() > 190, newest.origin["timestamp"] > first.origin["timestamp"]) == (True, True)
        state["is_up"] = False
        until(lambda grey: grey is None)
        assert batches.take(wait=False) == []
        state.update(grey=100, is_up=True)
        (back,) = batches.take(wait=True)
        assert (round(back.pixels.mean(), -1), back.origin["sequence"] > newest.origin["sequence"]) == (100, True)
        monkeypatch.setattr(sources, "RECONNECT_SECONDS", 0)
        state["is_up"] = False
        with pytest.raises(OSError, match="was lost, and has not come back") as raised:
            list(iter(lambda: batches.take(wait=True), []))
    warnings = [line for line in capsys.readouterr().err.splitlines() if line.startswith("warning")]
    assert (len(warnings), "secret" in f"{warnings}{raised.value}") == (2, False)


def test_a_program_that_ends_with_its_camera_still_open_lets_it_go():
    """Python would cut the reading thread off inside OpenCV, which aborts the process."""
    program = """
import sys
from edgedeploy.standalone.application import batches, sources
def watched():
    try: yield from sources.sources_of((), sys.argv[1])[0]
    finally: print("let go")
def results():
    with batches.Batches([watched()], 1) as each:
        yield each.take(wait=True)
next(kept := results())
"""
    with camera() as (address, _):
        done = subprocess.run([sys.executable, "-c", program, address], capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout) == (0, "let go\n"), done.stderr


def test_a_camera_whose_read_hangs_is_an_error(monkeypatch):
    monkeypatch.setattr("edgedeploy.standalone.application.batches.SILENT_SECONDS", 0.2)
    released = threading.Event()

    def hanging():
        yield sources.Frame(np.zeros((2, 2, 3), np.uint8), {}, is_live=True)
        released.wait()

    with Batches([hanging()], 1) as batches:
        assert len(batches.take(wait=True)) == 1
        with pytest.raises(OSError, match="camera 0 has hung"):
            batches.take(wait=True)
        released.set()


def test_cameras_take_turns_in_a_small_batch_and_a_recording_loses_no_frame(tmp_path):
    clips = [film(tmp_path / f"{n}.mkv", [Image.new("RGB", (32, 16), (n, 0, i)) for i in range(4)]) for n in range(3)]
    with Batches(sources.sources_of((), clips), 2) as batches:
        taken = [[tuple(frame.pixels[0, 0, ::-2]) for frame in each] for each in iter(lambda: batches.take(True), [])]
    assert [pair for each in taken for pair in each] == [(n, i) for i in range(4) for n in range(3)]
    assert {len(each) for each in taken} == {2}


def test_depth_comes_from_numbered_files_and_must_be_millimetres(tmp_path):
    clip = film(tmp_path / "clip.mkv", [Image.new("RGB", (32, 16))] * 2)
    for index in range(2):
        Image.fromarray(np.full((16, 32), 1000 + index, np.uint16)).save(tmp_path / f"{index}.png")
    assert [each.depth[0, 0] for each in sources.sources_of((), clip, tmp_path / "%d.png")[0]] == [1000, 1001]
    with pytest.raises(OSError, match="16-bit grey"):
        list(sources.sources_of((), clip, clip)[0])
    with pytest.raises(ValueError, match="one --depth for each --camera"):
        sources.sources_of((), [clip, clip], clip)

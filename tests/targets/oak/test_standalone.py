import ast
import json
import logging
import socket
import struct
import threading
from types import SimpleNamespace

import numpy as np
import pytest
from onnx import helper

from edgedeploy.devices import api
from edgedeploy.runtime.driver import FlashRequest
from edgedeploy.support.errors import EdgeDeployError, MissingError, UsageError
from edgedeploy_oak import client, flashing
from edgedeploy_oak.dap import application_name, camera_script, served_blob
from edgedeploy_oak.tokens import VARIABLE, new_token, token_folder
from tests.support.blobs import ODD_NAME, altered, built, grids
from tests.support.detectors import auto_build
from tests.support.models import normal

YES = FlashRequest(confirm=lambda question: True)


def sections(package):
    """The table at the start of a .dap: 30 bytes for each section."""
    assert package[:2] == b"BR"
    entries = (struct.unpack_from("<16sII", package, 2 + 30 * index) for index in range(17))
    return {name.rstrip(b"\0").decode(): package[at : at + size] for name, size, at in entries if 0 < size < 2**31}


def test_a_dry_run_has_depthai_2_write_an_application_around_our_blob(scene, vision, tmp_path):
    logged = scene(cameras=None)  # a search would fail
    (result,) = api.flash(vision, [], FlashRequest(dry_run=True, out=tmp_path / "new/app.dap", name="door cam"))
    found = sections((tmp_path / "new/app.dap").read_bytes())
    assert (vision.folder / "model.blob").read_bytes() in found["asset_storage"]
    assert found["app_name"].decode() == f"door-cam-{vision.manifest.files['model.blob'][:12]}"
    token = max(token_folder().iterdir(), key=lambda path: path.stat().st_mtime_ns).read_text().strip()
    assert (
        camera_script(vision, served_blob(vision), found["app_name"].decode(), token).encode() in found["asset_storage"]
    )
    assert all(node in found["pipeline"] for node in (b"ColorCamera", b"ImageManip", b"NeuralNetwork", b"Script"))
    assert b"XLink" not in found["pipeline"]
    assert (result.exit_code, logged("opened")) == (0, [])


@pytest.fixture
def small_package(monkeypatch):
    """Compressing the firmware takes seconds, and the test above covers it."""
    monkeypatch.setattr(flashing, "write_application", lambda build, blob, out, name: out.write_bytes(bytes(3 << 20)))


@pytest.mark.parametrize("memory", [{"FLASH": 11}, {"FLASH": 4, "EMMC": 4096}])
def test_flash_asks_shows_progress_and_reads_the_name_back(scene, vision, small_package, caplog, memory):
    name, questions = application_name(vision), []
    logged = scene(reads_back=name, memory=memory)
    caplog.set_level(logging.INFO, "edgedeploy")
    (result,) = api.flash(vision, ["oak"], FlashRequest(confirm=lambda question: not questions.append(question)))
    assert questions == [f"Write {name} (3.0 MiB) to oak://18443010, in place of old-app?"]
    assert logged("flashed") == [{"flashed": 3 << 20}]
    assert "50%" in caplog.text
    assert (result.exit_code, f"holds {name}" in result.message) == (0, True)


@pytest.mark.parametrize(
    ("behaviour", "words", "exit_code", "written"),
    [
        ({"cameras": []}, "no OAK camera was found", 3, False),
        ({"bootloader": None}, "did not start from a flashed bootloader", 3, False),
        ({"bootloader": "0.0.13"}, "has bootloader 0.0.13", 3, False),
        ({"memory": {}}, "no flash memory", 3, False),
        ({"link": "USB"}, "no network", 3, False),
        ({"memory": {"FLASH": 10}}, "takes 3.0 MiB, and oak://18443010 has room for 2.0 MiB", 1, False),
        ({"outcome": [False, "Erase failed"]}, "refused the application: Erase failed", 3, True),
        ({}, "reports 'old-app'", 3, True),
    ],
)
def test_flash_stops_with_the_cause(scene, vision, small_package, behaviour, words, exit_code, written):
    logged = scene(**behaviour)
    with pytest.raises(EdgeDeployError, match=words) as caught:
        api.flash(vision, ["oak"], YES)
    assert (caught.value.exit_code, bool(logged("flashed"))) == (exit_code, written)


def test_nothing_is_written_without_a_yes_and_there_is_no_rollback(scene, vision, small_package):
    logged = scene()
    for request, words in ((FlashRequest(), "--yes"), (FlashRequest(rollback=True), "one application slot")):
        with pytest.raises(UsageError, match=words):
            api.flash(vision, ["oak"], request)
    assert not logged("flashed")


def test_one_missing_camera_does_not_stop_the_others(scene, vision, small_package):
    scene(reads_back=application_name(vision))
    assert [result.exit_code for result in api.flash(vision, ["oak://gone", "oak://192.0.2.7"], YES)] == [3, 0]


@pytest.fixture
def serve(monkeypatch):
    """Runs the very script that is flashed, on loopback, with a queue of results in place of the network node."""
    threads = []

    class Done(BaseException):
        pass

    def start(build, results):
        bound, numbers, real = [], iter(range(len(results))), socket.socket
        listening = threading.Event()

        class Loopback(real):
            def bind(self, address):
                super().bind(("127.0.0.1", 0))
                bound.append(self)

            def listen(self, backlog):
                super().listen(backlog)
                listening.set()

        def get():
            number = next(numbers, None)
            if number is None:
                raise Done
            read = lambda name: results[number][name].ravel().tolist()  # noqa: E731
            return SimpleNamespace(
                getSequenceNum=lambda: number + 40, getLayerFp16=read, getLayerInt32=read, detections=results[number]
            )

        def main():
            script = compile(
                ast.parse(camera_script(build, served_blob(build), "app", new_token()), feature_version=(3, 9)),
                "server",
                "exec",
            )
            try:
                exec(script, {"node": SimpleNamespace(io={"results": SimpleNamespace(get=get)}, warn=print)})
            except Done:
                bound[0].close()

        with monkeypatch.context() as patch:
            patch.setattr(socket, "socket", Loopback)
            threads.append(threading.Thread(target=main, daemon=True))
            threads[-1].start()
            assert listening.wait(30)
        return bound[0].getsockname()[1]

    yield start
    for thread in threads:
        thread.join(5)


def test_the_client_prints_what_the_cameras_script_serves(serve, vision, capsys):
    grid = np.arange(56, dtype="float16").reshape(1, 7, 2, 4) / 8
    port = serve(vision, [{ODD_NAME: grid}, {ODD_NAME: -grid}])
    assert client.main([str(vision.folder), "127.0.0.1", "--port", str(port)]) == 3
    printed = capsys.readouterr()
    assert [json.loads(line) for line in printed.out.splitlines()] == [
        {"frame": 40, "outputs": {ODD_NAME: grid.tolist()}},
        {"frame": 41, "outputs": {ODD_NAME: (-grid).tolist()}},
    ]
    assert "the camera closed the connection" in printed.err


@pytest.mark.parametrize("sent", [b"", b"\n", b"0" * 64 + b"\n", b"GET / HTTP/1.1\r\n\r\n"])
def test_the_camera_serves_nothing_without_its_token(serve, vision, sent):
    port = serve(vision, [{ODD_NAME: np.ones((1, 7, 2, 4), "float16")}])
    with socket.create_connection(("127.0.0.1", port)) as stranger, stranger.makefile("rb") as stream:
        stranger.sendall(sent)
        stranger.shutdown(socket.SHUT_WR)
        assert set(json.loads(stream.read())) == {"protocol", "token_id"}
    assert next(client.results(vision, "127.0.0.1", port))[0] == 40


def test_another_pc_needs_the_token_from_the_one_that_flashed(serve, vision, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "flashing"))
    port = serve(vision, [{ODD_NAME: np.ones((1, 7, 2, 4), "float16")}])
    (kept,) = token_folder().iterdir()
    assert kept.stat().st_mode & 0o777 == 0o600
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "other"))
    with pytest.raises(MissingError, match=f"no file '{kept.name}'"):
        next(client.results(vision, "127.0.0.1", port))
    monkeypatch.setenv(VARIABLE, kept.read_text())
    assert next(client.results(vision, "127.0.0.1", port))[0] == 40


def test_the_client_runs_the_host_tail(serve, tmp_path):
    nodes = [
        helper.make_node("Conv", ["x", "four"], ["b"]),
        helper.make_node("Reshape", ["b", "rows"], ["boxes"]),
        helper.make_node("Conv", ["x", "one"], ["s"]),
        helper.make_node("Reshape", ["s", "row"], ["scores"]),
        helper.make_node("NonMaxSuppression", ["boxes", "scores", "most", "iou"], ["kept"]),
    ]
    weights = {"four": normal(4, 3, 1, 1), "one": normal(1, 3, 1, 1), "most": np.int64([9]), "iou": np.float32([0.5])}
    weights |= {"rows": np.int64([1, 3, 4]), "row": np.int64([1, 1, 3])}
    settings = {"inputs.x.image": {"scale": 255, "layout": "nchw"}, "nms": "host"}
    build = built(tmp_path, nodes, {"x": normal(1, 3, 1, 3)}, ["kept"], weights, **settings)
    by_size = {12: np.float16([[0, 0, 1, 1], [0, 0, 1, 1], [2, 2, 3, 3]]), 3: np.float16([0.5, 0.75, 0.25])}
    result = {port.graph_name: by_size[np.prod(port.shape)] for port in build.manifest.device_outputs}
    _, outputs = next(client.results(build, "127.0.0.1", serve(build, [result])))
    assert outputs["kept"].tolist() == [[0, 0, 1], [0, 0, 2]]


def test_the_client_refuses_a_camera_that_holds_another_build(serve, vision):
    port = serve(altered(vision, files={"model.blob": "0" * 64}), [])
    with pytest.raises(UsageError, match="runs 'app', and this build is"):
        next(client.results(vision, "127.0.0.1", port))


def test_the_client_gives_up_on_a_silent_camera(vision):
    with socket.create_server(("127.0.0.1", 0)) as server, pytest.raises(MissingError, match="timed out"):
        next(client.results(vision, *server.getsockname(), timeout=0.05))


def test_flash_waits_for_a_camera_that_restarts_and_warns_of_an_old_bootloader(scene, vision, small_package, caplog):
    caplog.set_level(logging.INFO, "edgedeploy")
    for version, warned in (("0.0.28", False), ("0.0.26", True)):
        logged = scene(reads_back=application_name(vision), restarting=2, bootloader=version)
        assert [result.exit_code for result in api.flash(vision, ["oak"], YES)] == [0]
        assert (len(logged("flashed")), "Luxonis advises 0.0.28" in caplog.text) == (1, warned)


def test_a_detector_is_decoded_on_the_camera_and_keeps_objects_of_two_classes(shared, scene, serve, tmp_path, capsys):
    build, _ = auto_build(shared, "yolo11", "oak-d-poe", tmp_path), scene(cameras=None)
    api.flash(build, [], FlashRequest(dry_run=True, out=tmp_path / "a.dap"))
    assert b"DetectionNetwork" in sections((tmp_path / "a.dap").read_bytes())["pipeline"]
    keys = ("label", "confidence", "xmin", "ymin", "xmax", "ymax")
    rows = [(1, 0.5, 0.1, 0.1, 0.5, 0.5), (2, 0.8, 0.11, 0.1, 0.5, 0.5), (2, 0.9, 0.1, 0.1, 0.5, 0.5)]
    candidates = [SimpleNamespace(**dict(zip(keys, each, strict=True))) for each in rows]
    client.main([str(build.folder), "127.0.0.1", "--port", str(serve(build, [candidates, []]))])
    found = [("triangle", 0.9, 2, [16, 16, 80, 80]), ("square", 0.5, 1, [16, 16, 80, 80])]
    assert [json.loads(line) for line in capsys.readouterr().out.splitlines()] == [
        {
            "frame": 40,
            "detections": [dict(zip(("label", "score", "class", "box"), each, strict=True)) for each in found],
        },
        {"frame": 41, "detections": []},
    ]
    _, outputs = next(client.results(build, "127.0.0.1", serve(build, [candidates])))
    assert (outputs["classes"].tolist(), outputs["boxes"].shape) == ([2, 1], (2, 4))


def test_more_numbers_than_the_script_can_pack_are_refused_before_any_camera_is_sought(scene, tmp_path):
    scene(cameras=None)
    with pytest.raises(UsageError, match=r"(?s)51,200 numbers a frame.*--format app"):
        api.flash(grids(tmp_path, 100, {"y": 2}), ["oak"], YES)

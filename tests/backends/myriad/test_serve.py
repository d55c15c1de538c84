"""`edgedeploy serve` on loopback, with the real client."""

import contextlib
import os
import re
import signal
import socket
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import pytest
import yaml

import edgedeploy
from edgedeploy.support.scratch import locked
from edgedeploy_myriad.artifact.blob import read_blob
from tests.support.cli import cli
from tests.support.conversion import FRAME, TUTORIAL, answer, assert_computes, save_net
from tests.support.intel import model_optimizer, run_zoo
from tests.support.models import make_model, normal
from tests.support.processes import descendants, is_running, wait_for

blobconverter, requests = pytest.importorskip("blobconverter"), pytest.importorskip("requests")
pytest.importorskip("uvicorn")
TOKEN = "0123456789abcdef"


@dataclass
class Server:
    pid: int
    port: int
    tmp: Path

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def post(self, model, source="$REQUEST/net.onnx", flags=(), **options):
        config = {
            "framework": "onnx",
            "files": [{"name": "net.onnx", "source": source}],
            "model_optimizer_args": [*flags],
        }
        files = {"config": yaml.safe_dump(config), "net.onnx": model}
        return requests.post(f"{self.url}/compile", {"name": "net"}, files=files, timeout=600, **options)

    def connect(self, model, share=1.0):
        """Sends this share of a request, and reads nothing."""
        config = {"framework": "onnx", "files": [{"name": "net.onnx", "source": "$REQUEST/net.onnx"}]}
        form = requests.Request("POST", self.url, files={"config": yaml.safe_dump(config), "net.onnx": model}).prepare()
        head = "".join(f"{key}: {value}\r\n" for key, value in form.headers.items())
        connection = socket.create_connection(("127.0.0.1", self.port))
        connection.sendall(f"POST /compile HTTP/1.1\r\nHost: 127.0.0.1\r\n{head}\r\n".encode())
        connection.sendall(form.body[: int(len(form.body) * share)])
        return connection

    def workers(self):
        """Of a job that has come as far as the compiler's tools: the job first."""
        return wait_for(lambda: (found := descendants(self.pid))[1:] and found)

    def assert_clean(self, processes=()):
        wait_for(lambda: not any(map(is_running, [*descendants(self.pid), *processes])) and not any(self.tmp.iterdir()))


@contextlib.contextmanager
def serving(folder, *flags):
    (folder / "tmp").mkdir(exist_ok=True)
    command = [sys.executable, "-m", "edgedeploy", "serve", "--port", "0", *flags]
    env = os.environ | {"TMPDIR": str(folder / "tmp")}
    with (folder / "log").open("w") as log, subprocess.Popen(command, stderr=log, env=env) as process:
        try:
            port = wait_for(
                lambda: re.search(r"Listening on http://127.0.0.1:(\d+)", (folder / "log").read_text()), 300
            )
            yield Server(process.pid, int(port[1]), folder / "tmp")
        finally:
            process.terminate()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("server"), "--max-upload-mb", "1") as server:
        yield server


@pytest.fixture(autouse=True)
def _only_loopback(tmp_path, monkeypatch):
    """The client asks a fixed bucket before any server."""

    def not_in_the_bucket(key, path):
        raise FileNotFoundError(key)

    def look_up(host, *rest, real=socket.getaddrinfo):
        assert host == "127.0.0.1"
        return real(host, *rest)

    monkeypatch.setattr(blobconverter, "__download_from_s3_bucket", not_in_the_bucket)
    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    monkeypatch.setitem(vars(blobconverter)["__defaults"], "output_dir", tmp_path / "blobs")
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def net(tmp_path):
    return Path(save_net(tmp_path / "net.onnx", activation="Sin"))


def test_the_real_client_gets_right_blobs(server, net, tmp_path):
    blob = assert_computes(blobconverter.from_onnx(str(net), url=server.url), answer(net))
    assert (blob.inputs[0].dtype, blob.shaves) == ("uint8", 4)
    path = blobconverter.from_onnx(
        model=str(net), data_type="FP16", shaves=6, use_cache=False, optimizer_params=TUTORIAL, url=server.url
    )
    assert_computes(path, answer(net, [123.675, 116.28, 103.53], [58.395, 57.12, 57.375], reverses=True))
    xml = model_optimizer(plain := save_net(tmp_path / "plain.onnx"), tmp_path, "--data_type=FP16", "--scale=255")
    path = blobconverter.from_openvino(str(xml), str(xml.with_suffix(".bin")), url=server.url, download_ir=True)
    with zipfile.ZipFile(path) as archive:
        assert_computes(archive.read("model.blob"), answer(plain, mean=0))
    server.assert_clean()


def test_the_real_client_sends_frozen_graphs_and_caffe_models(server, tmp_path):
    tf = pytest.importorskip("tensorflow")
    with tf.Graph().as_default() as graph:
        tf.nn.relu(tf.compat.v1.placeholder(tf.float32, (1, 8, 10, 3), "x"), name="y")
    (tmp_path / "frozen.pb").write_bytes(graph.as_graph_def().SerializeToString())
    frame = FRAME.transpose(0, 2, 3, 1)
    path = blobconverter.from_tf(str(tmp_path / "frozen.pb"), url=server.url)
    assert_computes(path, np.maximum((frame - 127.5) / 255, 0), frame)

    files = run_zoo("caffe", tmp_path) / "deploy.prototxt", tmp_path / "ssd.caffemodel"
    blob = read_blob(Path(blobconverter.from_caffe(*map(str, files), url=server.url)))
    assert [(port.name, port.shape) for port in blob.outputs] == [("detection_out", (1, 1, 20, 7))]
    server.assert_clean()


def test_the_client_prints_a_refusal(server, net, capsys):
    with pytest.raises(requests.HTTPError, match="400"):
        blobconverter.from_onnx(str(net), optimizer_params=["--extensions=/tmp"], url=server.url)
    assert "--extensions is not supported" in capsys.readouterr().out


def test_edgedeploy_on_another_machine_gets_the_local_compilers_blob(server, net, tmp_path):
    settings = {"compiler": "blobconverter", "blobconverter_url": server.url}
    remote = edgedeploy.build(net, "myriad", tmp_path / "remote", settings=settings)
    here = edgedeploy.build(net, "myriad", tmp_path / "local")
    assert (remote.folder / "model.blob").read_bytes() == (here.folder / "model.blob").read_bytes()


def test_twenty_requests_at_once_each_get_their_own_blob(server, tmp_path):
    nets = [Path(save_net(tmp_path / f"{seed}.onnx", seed)) for seed in range(20)]
    with ThreadPoolExecutor(20) as pool:
        replies = list(pool.map(lambda net: server.post(net.read_bytes(), flags=["--scale=255"]), nets))
    for net, reply in zip(nets, replies, strict=True):
        assert_computes(reply.content, answer(net, mean=0))
    server.assert_clean()


def test_mishaps_leave_it_working_and_nothing_behind(server, net):
    reply = server.post(bytes(2 << 20))
    assert (reply.status_code, "at most 1 MiB" in reply.json()["message"]) == (413, True)
    kind = {"Content-Type": "multipart/form-data; boundary=b"}
    parts = [b'--b\r\nContent-Disposition: form-data; name="a"; filename="a"\r\n\r\n', *[bytes(1 << 16)] * 17]
    assert requests.post(f"{server.url}/compile", iter(parts), headers=kind, timeout=60).status_code == 413

    with server.connect(net.read_bytes(), share=0.5):
        wait_for(lambda: any(server.tmp.iterdir()))
    server.assert_clean()
    with server.connect(net.read_bytes()):
        processes = server.workers()
    server.assert_clean(processes)

    with server.connect(net.read_bytes()) as connection:
        processes = server.workers()
        os.kill(processes[0], signal.SIGSEGV)
        assert connection.recv(12) == b"HTTP/1.1 500"
    server.assert_clean(processes)
    assert_computes(server.post(net.read_bytes(), flags=["--scale=255"]).content, answer(net, mean=0))


def test_it_reads_nothing_that_a_request_names_and_runs_no_code(server, net, tmp_path):
    for source in (str(net), f"$REQUEST/../../../..{net}", f"{server.url}/net.onnx"):
        assert "reads only files that are uploaded" in server.post(b"", source).json()["message"]
    onnx.save(onnx.load(net), tmp_path / "apart.onnx", save_as_external_data=True, location="w", size_threshold=0)
    model = onnx.load(tmp_path / "apart.onnx", load_external_data=False)
    model.graph.initializer[0].external_data[0].value = str(tmp_path / "w")
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.write(net, "net.onnx")
    recipe = f"source: {net}\ncustom_ops: [a.py]\n".encode()
    for upload in (model.SerializeToString(), (tmp_path / "a.zip").read_bytes(), recipe):
        assert server.post(upload).status_code == 400
    assert server.post(net.read_bytes(), headers={"Origin": "http://page.example"}).status_code == 403
    server.assert_clean()


def save_slow_net(path, length=20_000):
    """So long that no machine builds it in a second."""
    nodes = [onnx.helper.make_node("Sin", [f"t{index}"], [f"t{index + 1}"]) for index in range(length)]
    onnx.save(make_model(nodes, {"t0": normal(1, 8)}, [f"t{length}"], opset=13), path)
    return path


def test_the_token_the_queue_and_the_time_limit(tmp_path):
    net = save_slow_net(tmp_path / "net.onnx")
    with serving(tmp_path, "--token", TOKEN, "--jobs", "1", "--queue", "0", "--timeout", "1") as server:
        assert server.post(b"").status_code == server.post(b"", auth=(TOKEN[::-1], "")).status_code == 401
        with pytest.raises(requests.HTTPError, match="408"):
            blobconverter.from_onnx(str(net), url=server.url.replace("//", f"//{TOKEN}:@"))
        server.assert_clean()
        with ThreadPoolExecutor(2) as pool:
            replies = pool.map(lambda _: server.post(net.read_bytes(), auth=(TOKEN, "")), range(2))
        assert sorted(reply.status_code for reply in replies) == [408, 503]


def test_a_server_that_is_killed_leaves_no_process_and_the_next_one_clears_its_uploads(net, tmp_path):
    with serving(tmp_path) as server, server.connect(net.read_bytes()):
        processes = server.workers()
        os.kill(server.pid, signal.SIGKILL)
        wait_for(lambda: not any(map(is_running, processes)))
    (abandoned,) = server.tmp.iterdir()
    (in_use := abandoned.with_name(f"{abandoned.name}2")).mkdir()
    (in_use / "upload0").touch()
    with locked(in_use), serving(tmp_path):
        assert list(server.tmp.iterdir()) == [in_use]


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_a_server_that_stops_answers_503_to_a_job_a_waiting_job_and_an_upload(tmp_path, stop):
    model = save_slow_net(tmp_path / "net.onnx").read_bytes()
    with serving(tmp_path, "--jobs", "1") as server, contextlib.ExitStack() as stack:
        connections = [stack.enter_context(server.connect(model, share)) for share in (1, 1, 0.5)]
        wait_for(lambda: len(list(server.tmp.glob("*/request.json"))) == 2 and len(list(server.tmp.iterdir())) == 3)
        os.kill(server.pid, stop)
        assert [each.recv(12) for each in connections] == [b"HTTP/1.1 503"] * 3
        wait_for(lambda: not is_running(server.pid))
    assert ("Traceback" in (tmp_path / "log").read_text(), list(server.tmp.iterdir())) == (False, [])


def test_only_a_well_formed_host_of_loopback_is_answered(server):
    def status(host):
        return requests.get(f"{server.url}/zoo_models", headers={"Host": host}, timeout=60).status_code

    assert {status(host) for host in ("LOCALHOST", "127.0.0.1:80", "[::1]:80")} == {200}
    others = ("", "a`b.example", "a b", "localhost:x", "a.example@localhost", "localhost/a", "[127.0.0.1]", "[::1")
    assert {status(host) for host in others} == {403}


def test_another_address_needs_a_token():
    outcome = cli("serve", "--host", "0.0.0.0")
    assert (outcome.code, "export EDGEDEPLOY_TOKEN=" in outcome.err) == (2, True)

"""The real blobconverter client, against a loopback server that compiles with our toolchain."""

import email.policy
import io
import json
import struct
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import yaml

import edgedeploy
from edgedeploy.contracts.manifest import Port
from edgedeploy.graph.export import export
from edgedeploy.graph.load import load
from edgedeploy.support.errors import MissingError, ModelError, UsageError
from edgedeploy.support.workers import WorkerFailure
from edgedeploy_myriad.compiling import local
from edgedeploy_myriad.compiling.remote import type_flags
from tests.support.myriad import Sketch, compile_graph

pytest.importorskip("blobconverter")

TYPES = {"FP16": "float16", "U8": "uint8", "I32": "int32"}
# Loaded into the client's process: it records each host that is looked up or dialled, and refuses all but the server.
GUARD = """
import sys
def guard(event, arguments):
    if event in ("socket.getaddrinfo", "socket.connect"):
        address = tuple(arguments[1] if event == "socket.connect" else arguments)[:2]
        with open({log!r}, "a") as log:
            print(*address, file=log)
        if address != {address!r}:
            raise OSError("only the test server may be contacted")
sys.addaudithook(guard)
"""


def compile_as_the_service_does(form, folder):
    (folder / "model.onnx").write_bytes(form["model.onnx"])
    graph, words = load(folder / "model.onnx"), form["myriad_params_advanced"].decode().split(" ")
    flags = dict(zip(words[::2], words[1::2], strict=True))
    named = dict(item.rsplit(":", 1) for item in flags.get("-iop", "").split(",") if item)
    ports = [
        [
            Port(name=name, dtype=TYPES[named.get(name) or flags[flag]], shape=value.shape)
            for name, value in side.items()
        ]
        for flag, side in (("-ip", graph.inputs), ("-op", graph.outputs))
    ]
    try:
        local.convert(folder / "model.onnx", folder, 60)
        local.compile_ir(folder / "model.xml", folder / "model.blob", *ports, int(form["myriad_shaves"]), 60)
    except WorkerFailure as failure:
        return 400, json.dumps({"message": "Command failed", "stderr": failure.cause, "stdout": ""}).encode()
    blob, body = bytearray((folder / "model.blob").read_bytes()), io.BytesIO()
    struct.pack_into("<2I", blob, 60, 2022, 1)
    with zipfile.ZipFile(body, "w") as archive:
        archive.writestr("model.blob", blob)
        for name in ("model.xml", "model.bin"):
            archive.write(folder / name, name)
    return 200, body.getvalue()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        head = f"Content-Type: {self.headers['Content-Type']}\r\n\r\n".encode()
        message = email.message_from_bytes(
            head + self.rfile.read(int(self.headers["Content-Length"])), policy=email.policy.HTTP
        )
        form = {
            part.get_param("name", header="content-disposition"): part.get_payload(decode=True)
            for part in message.iter_parts()
        }
        self.server.requests.append((self.path, form))
        if answer := self.server.answer(form, self.server.folder):
            self.send_response(answer[0])
            self.send_header("Content-Length", str(len(answer[1])))
            self.end_headers()
            self.wfile.write(answer[1])

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(tmp_path_factory, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.folder, server.requests, server.answer = tmp_path_factory.mktemp("s"), [], compile_as_the_service_does
        server.options = {"compiler": "blobconverter", "blobconverter_url": f"http://127.0.0.1:{server.server_port}/"}
        guard = GUARD.format(log=str(server.folder / "contacts"), address=server.server_address)
        (server.folder / "sitecustomize.py").write_text(guard)
        monkeypatch.setenv("PYTHONPATH", str(server.folder))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def network(seed):
    return Sketch(lambda op, s: (op.Conv(s.f(1, 3, 8, 8), s.w(4, 3, 3, 3)), s.i(4) + 1), seed)


def test_the_client_gets_the_local_compilers_blob_and_contacts_only_the_server(server, tmp_path):
    settings = {f"targets.myriad.{key}": value for key, value in server.options.items()}
    for seed in (0, 1):  # retrained weights under the same file name
        export(network(seed).graph, 15).save(tmp_path / "model.onnx")
        remote = edgedeploy.build(tmp_path / "model.onnx", "myriad", tmp_path / "remote", settings=settings)
        here = edgedeploy.build(tmp_path / "model.onnx", "myriad", tmp_path / "local")
        assert (remote.folder / "model.blob").read_bytes() == (here.folder / "model.blob").read_bytes()
    assert len(server.requests) == 2
    assert set((server.folder / "contacts").read_text().splitlines()) == {f"127.0.0.1 {server.server_port}"}
    path, form = server.requests[0]
    assert path.startswith("/compile?version=2022.1")
    assert not [flag for flag in yaml.safe_load(form["config"])["model_optimizer_args"] if "values" in flag]


def test_the_servers_compiler_message_is_shown_with_the_users_node(server, tmp_path):
    sketch = Sketch(lambda op, s: op.Relu(op.Sin(s.f(3))))
    with pytest.raises(ModelError, match=r"failed at node 'node': .*unsupported layer type \"Sin\""):
        compile_graph(sketch.graph, sketch.feeds, tmp_path, **server.options)


@pytest.mark.parametrize(
    ("answer", "message"),
    [((502, b"Bad gateway"), "HTTP status 502"), ((200, b"<html>"), "other than a zip"), (None, "Connection aborted")],
)
def test_a_server_that_gives_no_blob_is_a_missing_tool(answer, message, server, tmp_path):
    server.answer = lambda form, folder: answer
    with pytest.raises(MissingError, match=message):
        compile_graph(network(0).graph, network(0).feeds, tmp_path, **server.options)


def test_a_silent_server_is_left_at_the_deadline(server, tmp_path):
    released = threading.Event()
    server.answer = lambda form, folder: released.wait(60) and None
    with pytest.raises(MissingError, match="no answer after 1 s"):
        compile_graph(network(0).graph, {}, tmp_path, deadline=1, **server.options)
    released.set()


def test_a_url_alone_uploads_nothing(server, tmp_path):
    export(network(0).graph, 15).save(tmp_path / "model.onnx")
    settings = {"targets.myriad.blobconverter_url": server.options["blobconverter_url"]}
    with pytest.raises(UsageError, match="compiler: blobconverter"):
        edgedeploy.build(tmp_path / "model.onnx", "myriad", tmp_path / "build", settings=settings)
    assert server.requests == []


def test_a_name_never_becomes_words_of_the_servers_command():
    odd, plain = Port(name="a -o b", dtype="uint8", shape=(1,)), Port(name="y", dtype="float16", shape=(1,))
    assert type_flags([odd], [plain]) == ["-ip U8", "-op FP16"]
    with pytest.raises(UsageError, match="rename"):
        type_flags([odd, plain], [plain])


def test_a_blob_from_the_server_is_executed_and_refused_if_it_is_of_other_weights(server, tmp_path):
    export(network(1).graph, 15).save(tmp_path / "other.onnx")
    swapped = {"model.onnx": (tmp_path / "other.onnx").read_bytes()}
    server.answer = lambda form, folder: compile_as_the_service_does(server.requests[0][1] | swapped, folder)
    export(network(0).graph, 15).save(tmp_path / "model.onnx")
    settings = {f"targets.myriad.{key}": value for key, value in server.options.items()}
    with pytest.raises(ModelError, match="in the blob, simulated, output 'y0'"):
        edgedeploy.build(tmp_path / "model.onnx", "myriad", tmp_path / "build", settings=settings)

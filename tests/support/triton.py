"""Reads a Triton repository with protobuf, and serves it with a real Triton on loopback."""

import contextlib
import functools
import json
import os
import re
import socket
import struct
import subprocess
import time
import urllib.error
import urllib.request

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

from tests.support.environments import conda_environment
from tests.support.nvidia import free_port

TYPES = {"BOOL": "bool", "UINT8": "uint8", "INT32": "int32", "INT64": "int64", "FP32": "float32", "BYTES": "object"}
STUB = "triton_python_backend_stub"
# This server has only the Python backend, so the engine and the tail are ONNX Runtime behind that.
IN_PYTHON = """
import numpy, onnxruntime, triton_python_backend_utils as triton

class TritonPythonModel:
    def initialize(self, args):
        self.session = onnxruntime.InferenceSession(args["model_repository"] + "/1/model.onnx")

    def execute(self, requests):
        return [self.answer(request) for request in requests]

    def answer(self, request):
        arrays = self.session.run(None, {each.name(): each.as_numpy() for each in request.inputs()})
        ports = self.session.get_outputs()
        return triton.InferenceResponse([triton.Tensor(p.name, numpy.atleast_1d(a)) for p, a in zip(ports, arrays)])
"""
# The fields of Triton's model_config.proto that a package uses.
SCHEMA = """
name: "config.proto" syntax: "proto3"
enum_type { name: "DataType" value { name: "TYPE_INVALID" number: 0 } value { name: "TYPE_BOOL" number: 1 }
  value { name: "TYPE_UINT8" number: 2 } value { name: "TYPE_INT32" number: 8 } value { name: "TYPE_INT64" number: 9 }
  value { name: "TYPE_FP32" number: 11 } value { name: "TYPE_STRING" number: 13 } }
enum_type { name: "Kind" value { name: "KIND_AUTO" number: 0 } value { name: "KIND_CPU" number: 2 } }
message_type { name: "Group" field { name: "kind" number: 1 type_name: "Kind" } }
message_type { name: "Pair"
  field { name: "key" number: 1 type: TYPE_STRING } field { name: "value" number: 2 type: TYPE_STRING } }
message_type { name: "Step"
  field { name: "model_name" number: 1 type: TYPE_STRING } field { name: "model_version" number: 2 type: TYPE_INT64 }
  field { name: "input_map" number: 3 type_name: "Pair" label: LABEL_REPEATED }
  field { name: "output_map" number: 4 type_name: "Pair" label: LABEL_REPEATED } }
message_type { name: "Ensemble" field { name: "step" number: 1 type_name: "Step" label: LABEL_REPEATED } }
message_type { name: "Empty" }
message_type { name: "Reshape" field { name: "shape" number: 1 type: TYPE_INT64 label: LABEL_REPEATED } }
message_type { name: "Tensor"
  field { name: "name" number: 1 type: TYPE_STRING } field { name: "data_type" number: 2 type_name: "DataType" }
  field { name: "dims" number: 3 type: TYPE_INT64 label: LABEL_REPEATED }
  field { name: "reshape" number: 4 type_name: "Reshape" } }
message_type { name: "Config"
  field { name: "name" number: 1 type: TYPE_STRING } field { name: "platform" number: 2 type: TYPE_STRING }
  field { name: "max_batch_size" number: 3 type: TYPE_INT32 }
  field { name: "input" number: 4 type_name: "Tensor" label: LABEL_REPEATED }
  field { name: "output" number: 5 type_name: "Tensor" label: LABEL_REPEATED }
  field { name: "default_model_filename" number: 6 type: TYPE_STRING }
  field { name: "dynamic_batching" number: 7 type_name: "Empty" }
  field { name: "backend" number: 8 type: TYPE_STRING } field { name: "instance_group" number: 9 type_name: "Group" }
  field { name: "ensemble_scheduling" number: 10 type_name: "Ensemble" } }
"""


def triton_config(folder):
    pool = descriptor_pool.DescriptorPool()
    pool.Add(text_format.Parse(SCHEMA, descriptor_pb2.FileDescriptorProto()))
    message = message_factory.GetMessageClass(pool.FindMessageTypeByName("Config"))()
    return text_format.Parse((folder / "config.pbtxt").read_text(), message)


@functools.cache
def _environment():
    """Under NumPy 2, tensors arrive empty at an ensemble's next step."""
    from_pip = ["numpy==1.26.4", "onnxruntime==1.22.0", "pillow"], ["--no-deps", "nvidia-pytriton==0.7.0"]
    folder = conda_environment("triton2.51", ["python=3.12"], *from_pip)
    home = folder / "lib/python3.12/site-packages/pytriton/tritonserver"
    with contextlib.suppress(FileExistsError):
        os.link(home / "python_backend_stubs/3.12" / STUB, home / "backends/python" / STUB)
    return folder, home


def _infer(port, name, inputs):
    """An input is an array, or a list of bytes. A refusal is a ValueError."""
    described, data = [], b""
    for key, value in inputs.items():
        is_bytes = isinstance(value, list)
        raw = b"".join(struct.pack("<I", len(each)) + each for each in value) if is_bytes else value.tobytes()
        kind = "BYTES" if is_bytes else next(kind for kind, dtype in TYPES.items() if value.dtype == dtype)
        shape, data = [len(value)] if is_bytes else value.shape, data + raw
        described.append({"name": key, "datatype": kind, "shape": shape, "parameters": {"binary_data_size": len(raw)}})
    head = json.dumps({"inputs": described}).encode()
    headers = {"Inference-Header-Content-Length": len(head), "Content-Type": "application/octet-stream"}
    request = urllib.request.Request(f"http://127.0.0.1:{port}/v2/models/{name}/infer", head + data, headers)
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60) as answer:
            outputs = json.load(answer)["outputs"]
    except urllib.error.HTTPError as error:
        with error:
            raise ValueError(json.load(error)["error"]) from None
    return {each["name"]: np.array(each["data"], TYPES[each["datatype"]]).reshape(each["shape"]) for each in outputs}


def _listens(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def served(repository):
    """Gives a function from a model's name and its inputs to its outputs."""
    for config in repository.glob("*/config.pbtxt"):
        text = re.sub(r"default_model_filename.*", "", config.read_text())
        if re.search(on_onnx := r'platform: "tensorrt_plan"|backend: "onnxruntime"', text):
            config.write_text(re.sub(on_onnx, 'backend: "python"', text))
            (config.parent / "1/model.py").write_text(IN_PYTHON)
    (folder, home), port, log = _environment(), free_port(), repository.with_name("triton.log")
    command = [home / "bin/tritonserver", f"--model-repository={repository}", f"--backend-directory={home}/backends"]
    command += ["--http-address=127.0.0.1", f"--http-port={port}", "--allow-grpc=false", "--allow-metrics=false"]
    command += ["--backend-config=python,shm-default-byte-size=4194304"]
    env = os.environ | {"PATH": f"{folder}/bin:{os.environ['PATH']}", "LD_LIBRARY_PATH": f"{folder}/lib"}
    with log.open("w") as file, subprocess.Popen(command, env=env, stdout=file, stderr=file) as server:
        try:
            while not _listens(port):
                assert server.poll() is None, log.read_text()
                time.sleep(0.05)
            yield functools.partial(_infer, port)
        finally:
            server.terminate()

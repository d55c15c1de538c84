"""ONNX Runtime and depthai report on their use unless a variable is set by the time that they are imported."""

import os
import subprocess
import sys

import pytest

from edgedeploy.packaging.api import package
from edgedeploy.support.errors import UsageError
from tests.support.detectors import auto_build

SWITCHES = {"onnxruntime": ("ORT_DISABLE_TELEMETRY", "1"), "depthai": ("DEPTHAI_TELEMETRY", "0")}
# It ends the process before the library is loaded, so that nothing is sent even where a test fails.
WATCH = """
import os, sys
def watch(event, arguments):
    if event == "import" and arguments[0] == {library!r}:
        print(os.environ.get({variable!r}), flush=True)
        os._exit(0)
sys.addaudithook(watch)
"""


def is_off_at_import(library, code, folder):
    variable, off = SWITCHES[library]
    command = [sys.executable, "-c", WATCH.format(library=library, variable=variable) + code]
    environment = {name: value for name, value in os.environ.items() if name != variable}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.stdout, done.stderr
    return done.stdout.strip() == off


@pytest.mark.parametrize("library", SWITCHES)
def test_a_plain_import_is_found_out(tmp_path, library):
    assert not is_off_at_import(library, f"import {library}", tmp_path)


def test_edgedeploys_own_sessions_send_nothing(tmp_path):
    assert is_off_at_import("onnxruntime", "from edgedeploy.graph.ort import Session; Session(b'')", tmp_path)


def test_an_oak_application_sends_nothing(shared, tmp_path):
    package(auto_build(shared, "yolo11", "oak-d", tmp_path), "app", tmp_path / "app")
    assert is_off_at_import("depthai", "import main", tmp_path / "app")


def test_an_application_that_decodes_on_the_host_sends_nothing(shared, tmp_path, monkeypatch):
    def refuse(*arguments, **keywords):
        raise UsageError("stored-code", "it runs code")

    monkeypatch.setattr("edgedeploy_nvidia.app.lowered_again", refuse)
    package(auto_build(shared, "yolo11", "jetson-orin", tmp_path), "app", tmp_path / "app")
    code = "import pathlib, standalone.application.models as models; models.load_models(pathlib.Path())"
    assert is_off_at_import("onnxruntime", code, tmp_path / "app")

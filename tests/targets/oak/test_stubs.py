"""The calls that need a camera, and the fakes that stand in for it, against depthai's own stubs."""

import ast
import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from edgedeploy_oak import sdk
from tests.support import blobs

FAKES = ast.parse(Path(blobs.__file__).with_name("oak_worker.py").read_text())
STANDS_FOR = {
    2: {
        "Device": "DeviceBase",
        "Device2": "Device",
        "DeviceBootloader": "DeviceBootloader",
        "InputQueue": "DataInputQueue",
        "OutputQueue": "DataOutputQueue",
        "Result": "NNData",
    },
    3: {
        "Device": "DeviceBase",
        "Device3": "DeviceBase",
        "OutputQueue": "MessageQueue",
        **{name: name for name in ("InputQueue", "Output", "NeuralNetwork", "Camera", "ImageManip", "Pipeline")},
    },
}


def stub_folder(major):
    if major == 3:
        return Path(find_spec("depthai").origin).with_name("depthai")
    return next(sdk.DEPTHAI_2.ensure().parents[1].glob("[Ll]ib/**/site-packages/depthai"))


@pytest.mark.parametrize(("major", "scripts"), [(2, [sdk.PIPELINES, sdk.BOOTLOADER]), (3, [sdk.PIPELINES])])
def test_the_workers_type_check_against_each_major(tmp_path, major, scripts):
    (tmp_path / "depthai").symlink_to(stub_folder(major))
    (tmp_path / "mypy.ini").write_text(
        f"[mypy]\nalways_{'true' if major == 3 else 'false'} = DEPTHAI_3\nwarn_unused_ignores = False\n"
        "ignore_missing_imports = True\nno_site_packages = True\n[mypy-depthai.*]\nignore_errors = True\n"
    )
    for script in scripts:
        (tmp_path / script.name).write_text(re.sub(r"(?m)^# mypy:.*", "", script.read_text()))
    (tmp_path / "control.py").write_text("import depthai\ndepthai.Pipeline().craete()\n")
    command = [
        sys.executable,
        "-m",
        "mypy",
        f"--cache-dir={os.devnull}",
        "control.py",
        *(each.name for each in scripts),
    ]
    report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False).stdout
    assert re.findall(r"(?m)^(\w+\.py):\d+: error", report) == ["control.py"], report


def methods(tree):
    for owner in (node for node in ast.walk(tree) if isinstance(node, ast.ClassDef)):
        for method in (node for node in owner.body if isinstance(node, ast.FunctionDef)):
            yield owner.name, method.name, [each.arg for each in method.args.args], len(method.args.defaults)


@pytest.mark.parametrize("major", [2, 3])
def test_the_fakes_keep_the_sdks_signatures(major):
    real = [each for path in stub_folder(major).rglob("*.pyi") for each in methods(ast.parse(path.read_bytes()))]
    for owner, name, parameters, _ in methods(FAKES):
        if owner in STANDS_FOR[major] and (name, parameters) != ("__init__", ["self"]):
            overloads = [each[2:] for each in real if each[:2] == (STANDS_FOR[major][owner], name)]
            count = len(parameters)
            calls = [names[:count] for names, optional in overloads if len(names) - optional <= count]
            assert parameters in calls, (owner, name, overloads)

"""Real uv, with a wheel that the test makes, and no package index."""

import dataclasses
import hashlib
import os
import signal
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from edgedeploy.support.errors import MissingError
from edgedeploy.support.workers import environments
from edgedeploy.support.workers.environments import Environment

THIS_PYTHON = "{}.{}".format(*sys.version_info)


@pytest.fixture
def environment(tmp_path, monkeypatch):
    wheel = tmp_path / "tiny-1.0-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as files:
        files.writestr("tiny.py", "ANSWER = 42\n")
        files.writestr("tiny-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n")
        files.writestr("tiny-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        files.writestr("tiny-1.0.dist-info/RECORD", "")
    digest = hashlib.sha256(wheel.read_bytes()).hexdigest()
    (tmp_path / "pins.txt").write_text(f"tiny @ {wheel.as_uri()} --hash=sha256:{digest}\n")
    monkeypatch.setenv("EDGEDEPLOY_ENVS", str(tmp_path / "my envs"))
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv"))
    monkeypatch.setenv("UV_OFFLINE", "1")
    return Environment("tiny", "Tiny 1.0", (THIS_PYTHON,), tmp_path / "pins.txt")


def test_a_worker_runs_with_the_pinned_packages_compiled(environment, tmp_path):
    (tmp_path / "script.py").write_text("import tiny\ndef answer():\n    return tiny.ANSWER\n")
    assert not environment.is_ready
    worker = environment.worker(tmp_path / "script.py")
    assert list(environment.folder.glob("**/__pycache__/tiny.*.pyc"))
    assert worker.call("answer", deadline=60, reuse=False) == 42


def test_a_package_with_another_hash_is_refused_and_leaves_nothing(environment):
    environment.requirements.write_text(environment.requirements.read_text()[:-9] + "0" * 8)
    with pytest.raises(MissingError, match=r"Tiny 1\.0 could not be installed.*[Hh]ash mismatch") as caught:
        environment.ensure()
    assert caught.value.log.exists()
    assert not environment.folder.exists()


def test_two_runs_at_once_set_it_up_once(environment):
    finished = []
    environment = dataclasses.replace(environment, finish=finished.append)
    with ThreadPoolExecutor(3) as pool:
        pythons = set(pool.map(lambda _: environment.ensure(), range(3)))
    assert pythons == {environment.python}
    assert [(packages / "tiny.py").exists() for packages in finished] == [True]


def test_a_killed_set_up_leaves_no_process_and_is_made_again(environment, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    (stuck := tmp_path / "stuck-uv").write_text(f"#!/bin/sh\nmkdir '{environment.folder}'\nexec sleep 600 3>'{pipe}'\n")
    stuck.chmod(0o755)
    program = (
        "from pathlib import Path; from edgedeploy.support.workers import environments as e\n"
        f"e.uv_binary = lambda: {str(stuck)!r}\n"
        f"e.Environment('tiny', 'Tiny', ({THIS_PYTHON!r},), Path({str(environment.requirements)!r})).ensure()"
    )
    with subprocess.Popen([sys.executable, "-c", program]) as run, pipe.open() as held_by_uv:
        run.send_signal(signal.SIGKILL)
        assert held_by_uv.read() == ""  # the pipe closes only when its holder has died
    assert environment.folder.exists() and not environment.is_ready
    assert subprocess.run([environment.ensure(), "-c", "import tiny"]).returncode == 0


def test_it_is_made_again_once_its_python_has_gone(environment):
    python = environment.ensure()
    python.unlink()
    python.symlink_to("/nowhere/python")
    assert not environment.is_ready
    assert subprocess.run([environment.ensure(), "-c", "import tiny"]).returncode == 0


def test_new_pins_get_a_new_folder(environment):
    before = environment.folder
    environment.requirements.write_text("tiny==2.0\n")
    assert environment.folder != before


def test_a_python_that_cannot_be_had_names_its_setting(environment, monkeypatch):
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS", "never")
    monkeypatch.setattr(environments, "find_python", lambda versions: None)
    with pytest.raises(MissingError, match=r"needs Python 3\.99(.|\n)*EDGEDEPLOY_PYTHON399"):
        dataclasses.replace(environment, pythons=("3.99",)).ensure()


def test_a_folder_that_cannot_be_made_names_its_setting(environment, monkeypatch):
    monkeypatch.setenv("EDGEDEPLOY_ENVS", str(environment.requirements / "below a file"))
    with pytest.raises(MissingError, match="EDGEDEPLOY_ENVS"):
        environment.ensure()


def test_the_shipped_pins_are_hashed_and_name_no_host():
    root = Path(__file__).parents[2]
    files = [*root.glob("backends/*/*.txt"), *root.glob("targets/*/*.txt")]
    assert files
    for file in files:
        pins = [line for line in file.read_text().replace("\\\n", "").splitlines() if line and line.strip()[0] != "#"]
        assert all("==" in pin and "--hash=sha256:" in pin and "://" not in pin for pin in pins), file

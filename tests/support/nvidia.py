"""Small builds, machines with a fake GPU and a fake classic TensorRT, and a real sshd on loopback."""

import contextlib
import fcntl
import functools
import json
import os
import shlex
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper

import edgedeploy
from edgedeploy.support.paths import cache_root, environments_root
from edgedeploy.support.workers import stop_workers
from edgedeploy.support.workers.pythons import find_python
from edgedeploy_trt import library
from tests.support.models import make_model, normal

FAKES = Path(__file__).with_name("fake_nvidia")
WEIGHTS = normal(4, 3, seed=1)


def needs(found, what):
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is absent")
    return found


@functools.cache
def python_3_6():
    """A real Python 3.6, with the ONNX Runtime that the fake engine runs on."""
    base, folder = needs(find_python(["3.6"]), "Python 3.6"), environments_root() / "tests-python3.6-with-pillow"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{folder}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "ready").exists():
            subprocess.run([base, "-m", "venv", "--clear", folder], check=True)
            for packages in (
                ["pip==21.3.1"],
                ["onnxruntime==1.10.0", "numpy==1.19.5", "protobuf==3.19.6", "pillow==8.4.0"],
            ):
                subprocess.run([folder / "bin/python", "-m", "pip", "install", "--quiet", *packages], check=True)
            (folder / "ready").touch()
    return folder / "bin/python"


def build_model(folder, model, target, name="model", **settings):
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(model, folder / f"{name}.onnx")
    return edgedeploy.build(folder / f"{name}.onnx", target=target, out=folder / target, settings=settings)


def dense_model(source="x", result="y", weights=WEIGHTS):
    nodes = [
        helper.make_node("MatMul", [source, "w"], ["h"], "dense"),
        helper.make_node("Relu", ["h"], [result], "act"),
    ]
    return make_model(nodes, {source: normal(1, len(weights))}, [result], {"w": weights}, opset=17)


def dense(x):
    return np.maximum(x @ WEIGHTS, 0)


@functools.cache
def _driver_folder():
    folder = cache_root() / "fake-driver"
    folder.mkdir(parents=True, exist_ok=True)
    compiler = needs(shutil.which("cc"), "a C compiler")
    subprocess.run([compiler, "-shared", "-fPIC", "-o", folder / "libcuda.so.1", FAKES / "cuda.c"], check=True)
    return folder


def fake_machine(version, sm, **more):
    """The environment of a machine with this classic TensorRT and GPU. SM 0 is no GPU."""
    return {
        "PYTHONPATH": str(FAKES),
        "LD_LIBRARY_PATH": str(_driver_folder()),
        "FAKE_TENSORRT": version,
        "FAKE_SM": str(sm),
        **more,
    }


def _forget():
    stop_workers()
    library.local_gpu.cache_clear()
    library.installed.cache_clear()


@pytest.fixture
def this_machine(monkeypatch):
    def has(version, sm, **more):
        _forget()
        for key, value in fake_machine(version, sm, **more).items():
            monkeypatch.setenv(key, value)
        monkeypatch.syspath_prepend(FAKES)
        monkeypatch.setattr(library, "DRIVER_FILES", [os.devnull])

    yield has
    _forget()


def told(engine):
    """What the fake builder was told."""
    return json.loads(Path(engine).read_bytes().partition(b"\n")[0])


def board_python(home, environment, prelude=""):
    """A Python with a home folder and an environment of its own, which makes one sshd serve as many boards."""
    home.mkdir(parents=True, exist_ok=True)
    settings = shlex.join(
        f"{key}={value}" for key, value in {"HOME": home, "EDGEDEPLOY_CACHE": "", **environment}.items()
    )
    script = home / "python"
    script.write_text(f'#!/bin/sh\n{prelude}\nexec env {settings} {shlex.quote(sys.executable)} "$@"\n')
    script.chmod(0o755)
    return script


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextlib.contextmanager
def loopback_sshd(folder):
    """Gives the path of an ssh config in which the host `board` is this server, and `stranger` has an unknown key."""
    sshd = needs(shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin"), "sshd")
    if os.geteuid() == 0:
        os.makedirs("/run/sshd", exist_ok=True)  # as root it needs this empty folder, which its service would make
    for key in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
    port = free_port()
    (folder / "known_hosts").write_text(f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
    (folder / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/user.pub\nPidFile none\n"
        f"StrictModes no\nUsePAM no\nPasswordAuthentication no\nPermitUserRC no\nSetEnv HOME={folder}\n"
    )
    (folder / "ssh_config").write_text(
        f"Host stranger\nUserKnownHostsFile {folder}/no_hosts\n"
        f"Host *\nHostName 127.0.0.1\nPort {port}\nIdentityFile {folder}/user\nIdentitiesOnly yes\nIdentityAgent none\n"
        f"UserKnownHostsFile {folder}/known_hosts\nGlobalKnownHostsFile /dev/null\nKexAlgorithms curve25519-sha256\n"
    )
    log = folder / "sshd.log"
    with subprocess.Popen([sshd, "-D", "-f", folder / "sshd_config", "-E", log]) as server:
        try:
            while "Server listening" not in (log.read_text() if log.exists() else ""):
                assert server.poll() is None, log.read_text()
                time.sleep(0.02)
            yield folder / "ssh_config"
        finally:
            server.terminate()

"""Runs an application's own code in a process whose family has replaced the hardware, and plays that hardware's part.

The process gets the address of a `multiprocessing.connection` and its key in the variable EDGEDEPLOY_HARDWARE, as JSON.
It sends the name of one of `Hardware`'s methods with its arguments, and gets the result: see simulated_worker.py.
"""

from __future__ import annotations

import contextlib
import io
import json
import os
import pickle
import secrets
import signal
import subprocess
import threading
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import partial
from multiprocessing.connection import Connection, Listener
from pathlib import Path
from pkgutil import resolve_name
from typing import IO, Any

import numpy as np

from edgedeploy.contracts.cascade import ApplicationEstimate
from edgedeploy.contracts.family import Profile
from edgedeploy.contracts.manifest import Estimate, Manifest
from edgedeploy.graph.core import Array, Tensors
from edgedeploy.packaging.api import family_for
from edgedeploy.packaging.app import CONTENTS
from edgedeploy.pipeline.targets import registry
from edgedeploy.pipeline.targets.backend import Emulator
from edgedeploy.runtime import emulation, media
from edgedeploy.runtime.depth_maps import DepthMaps
from edgedeploy.runtime.speed import Network, application_estimate
from edgedeploy.standalone import videos
from edgedeploy.support.errors import ModelError, UsageError
from edgedeploy.support.progress import logger

VARIABLE = "EDGEDEPLOY_HARDWARE"
_USUAL_FOV, _STILL_RATE = 66, 30  # for a target that names no camera; and the frames a second of a single picture
Report = dict[str, Any]


class ApplicationCrashed(ModelError):
    """A signal ended it."""


class Camera:
    """A video or a picture, with its depth."""

    def __init__(self, path: Path, depth: Path | None) -> None:
        if path.is_dir():
            raise UsageError("bad-flag", f"{path} is a folder", "give --camera a video or a picture")
        (self._medium,) = media.find_media([path], None)
        self.maps = DepthMaps(depth, [self._medium]) if depth else None
        self._pictures = media.pictures_in(self._medium)
        self._next = next(self._pictures, None)
        assert self._next
        self.size, self.rate = self._next.size, videos.rate_of(path) if self._medium.is_video else _STILL_RATE

    def take(self) -> tuple[int, Array, Array | None] | None:
        if (picture := self._next or next(self._pictures, None)) is None:
            return None
        self._next, number = None, picture.info.get("frame", 0)
        depth = self.maps.millimetres(self._medium, number, self.size).astype(np.uint16) if self.maps else None
        return number, np.ascontiguousarray(np.asarray(picture)[..., ::-1]), depth


class Hardware:
    def __init__(self, profile: Profile, cameras: Sequence[Camera], fov: float | None) -> None:
        self._profile, self._cameras = profile, cameras
        self._fov = fov or profile.facts.get("fov")
        self._networks: list[Emulator] = []
        self._identities: list[Hashable] = []  # several cameras each load the same artifact
        self._facts: dict[Hashable, tuple[Any, Mapping[str, Any]]] = {}  # its estimate as JSON, and its details
        self._runs = Counter[Hashable]()
        self._lock = threading.Lock()  # the emulators use every core by themselves
        self.error: Exception | None = None
        self.report: Report | None = None

    def cameras(self) -> list[dict[str, Any]]:
        lens = {"fov": self._fov or _USUAL_FOV, "is_fov_known": bool(self._fov)}
        return [{"size": each.size, "rate": each.rate, "has_depth": bool(each.maps), **lens} for each in self._cameras]

    def frame(self, camera: int) -> tuple[int, Array, Array | None] | None:
        """Its number, its BGR pixels and any depth in millimetres. None after the last."""
        return self._cameras[camera].take()

    def _add(self, emulator: Emulator, identity: Hashable, estimate: Any, details: Mapping[str, Any]) -> int:
        with self._lock:
            self._networks.append(emulator)
            self._identities.append(identity)
            self._facts[identity] = estimate, details
            return len(self._networks) - 1

    def load(self, artifact: bytes) -> tuple[int, list[dict[str, Any]]]:
        """A number to run it by, and its inputs."""
        backend, name = registry.backend(self._profile.backend), Path("the application")
        emulator, facts = backend.emulator(name, artifact), backend.inspect(name, artifact) or {}
        assert emulator
        number = self._add(emulator, hash(bytes(artifact)), facts.get("estimate"), facts)
        return number, [port.model_dump() for port in emulator.inputs]

    def load_graph(self, folder: str) -> tuple[int, dict[str, Any]]:
        """For an artifact that the CPU cannot execute, the model.onnx that it is made from. Also gives its manifest."""
        stored = json.loads(Path(folder, "manifest.json").read_bytes())
        manifest = Manifest.model_validate({"reference": "", "samples": "", "policy": {}, "tolerance": 0, **stored})
        if manifest.needs_code:
            message = "emulating this application would run the Python code of its custom operators"
            raise UsageError("stored-code", message, "`edgedeploy predict BUILD --allow-code` gives its results")
        runner = emulation.device_runner(Path(folder), manifest, allow_code=False)
        emulator = Emulator(manifest.device_inputs, partial(emulation.call, runner), "")
        return self._add(emulator, folder, stored.get("estimate"), manifest.details), stored

    def run(self, network: int, feed: Tensors) -> Tensors:
        with self._lock:
            estimate = self._facts[identity := self._identities[network]][0]
            is_ranged = any(port.symbols.get(0) for port in self._networks[network].inputs)
            # A batch that is a range is estimated at its `opt`.
            self._runs[identity] += (
                max(len(next(iter(feed.values()))) / estimate["batch"], 1) if estimate and is_ranged else 1
            )
            return self._networks[network].run(feed)

    def estimate(self, report: Report, names: Sequence[str], stereo: bool) -> ApplicationEstimate | None:
        """With the runs, the bytes and the host's time that this simulation has counted."""
        if not report["frames"] or not self._facts or not all(each for each, _ in self._facts.values()):
            return None
        names = names if len(names) == len(self._facts) else [f"network {each + 1}" for each in range(len(self._facts))]
        networks = [
            Network(name, Estimate.model_validate(estimate), details, self._runs[identity] / report["frames"])
            for name, (identity, (estimate, details)) in zip(names, self._facts.items(), strict=True)
        ]
        link_bytes = sum(report.get(f"bytes_{way}_device_per_frame", 0) for way in ("to", "from"))
        return application_estimate(self._profile, networks, link_bytes, report["host_ms_per_frame"], stereo)

    def refuse(self, code: str, message: str, hint: str) -> None:
        raise ModelError(code, message, hint)

    def finish(self, report: Report) -> None:
        self.report = report


class _Pickler(pickle.Pickler):
    """For any Python from 3.6, and any NumPy."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return np.ndarray, (value.shape, value.dtype.str, bytearray(value.tobytes()))
        return NotImplemented


def _answer(connection: Connection, hardware: Hardware, process: subprocess.Popen[bytes]) -> None:
    with connection, contextlib.suppress(EOFError, OSError):
        while process.returncode is None:  # a child that it forked may hold the connection for longer
            if not connection.poll(1):
                continue
            name, *arguments = connection.recv()
            try:
                result = getattr(hardware, name)(*arguments)
            except Exception as error:
                hardware.error = hardware.error or error
                process.kill()
                return
            _Pickler(message := io.BytesIO(), 4).dump(result)
            connection.send_bytes(message.getbuffer())


def _accepted(listener: Listener) -> Iterator[Connection]:
    with contextlib.suppress(OSError, EOFError):
        while True:
            yield listener.accept()


def _run(command: Sequence[str], hardware: Hardware, stdout: IO[bytes] | None, stderr: IO[bytes] | None) -> int:
    key = secrets.token_hex(16)
    with Listener(authkey=key.encode(), backlog=64) as listener:
        variables = {VARIABLE: json.dumps([listener.address, key]), "PYTHONDONTWRITEBYTECODE": "1"}
        process = subprocess.Popen(command, env=os.environ | variables, stdout=stdout, stderr=stderr)
        answering: list[threading.Thread] = []

        def accept() -> None:
            for connection in _accepted(listener):
                thread = threading.Thread(target=_answer, args=(connection, hardware, process), daemon=True)
                thread.start()
                answering.append(thread)

        threading.Thread(target=accept, daemon=True).start()
        try:
            status = process.wait()
        finally:
            process.kill()
    for each in answering:  # one that Python cuts off inside ONNX Runtime aborts the process
        each.join()
    return status


def _contents(app: Path) -> tuple[Profile, bool, list[str]]:
    """Its target, whether it locates, and the names of its models."""
    try:
        contents = json.loads((app / CONTENTS).read_bytes())
        return registry.profile(contents["target"]), contents["locates"], [each["name"] for each in contents["models"]]
    except (OSError, ValueError, KeyError, TypeError):
        is_build = (app / "manifest.json").is_file()
        message = f"{app} is a build, not an application" if is_build else f"{app} has no readable {CONTENTS}"
        hint = f"give the folder that `edgedeploy package {app if is_build else 'BUILD'} --format app --out APP` writes"
        raise UsageError("not-an-application", message, hint) from None


def _simulator(profile: Profile) -> list[str]:
    family = family_for("app", profile.backend, profile.name)
    if not family.simulator:
        message = f"an application for {profile.name} cannot be simulated"
        raise UsageError("no-simulator", message, "`edgedeploy predict` gives the same results from its build")
    python, stand_ins = resolve_name(family.simulator)()
    return [str(python), str(Path(__file__).with_name("simulated_worker.py")), str(stand_ins)]


def simulate(
    app: Path,
    paths: Sequence[Path],
    depth: Path | None = None,
    fov: float | None = None,
    arguments: Sequence[str] = (),
    stdout: IO[bytes] | None = None,
    stderr: IO[bytes] | None = None,
) -> tuple[int, Report | None]:
    """The application's exit status, and the report if it ended by itself. `arguments` are for its main.py."""
    profile, is_located, names = _contents(app)
    if fov is not None and not 0 < fov < 180:
        raise UsageError("bad-flag", f"the field of view is {fov:g}", "give --fov in degrees, between 0 and 180")
    command, cameras = _simulator(profile), [Camera(path, depth) for path in paths]
    hardware = Hardware(profile, cameras, fov)
    status = _run([*command, str(app / "main.py"), *arguments], hardware, stdout, stderr)
    if hardware.error:
        raise hardware.error
    if status < 0:
        message = f"the application crashed: {signal.strsignal(-status)}"
        raise ApplicationCrashed("application-crashed", message, "the lines above show where each of its threads was")
    for camera in cameras:
        if camera.maps and not arguments:
            camera.maps.warn_of_unused()
    speed = hardware.estimate(hardware.report, names, is_located) if hardware.report else None
    return status, hardware.report and hardware.report | ({"estimate": speed.model_dump()} if speed else {})


def warn_of_no_depth(app: Path) -> None:
    if _contents(app)[1]:
        logger.warning("warning: with no --depth, no detection has a position")

"""Flashes boards: a few at a time, with one engine build for each kind of board."""

from __future__ import annotations

import tempfile
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from edgedeploy.runtime.build import Build
from edgedeploy.runtime.driver import Flashed, FlashRequest
from edgedeploy.support.errors import EdgeDeployError, MissingError, ModelError, UsageError
from edgedeploy.support.progress import progress
from edgedeploy.verify.judge import describe, failures
from edgedeploy_nvidia.board import Kind, lowered_for, probe, size
from edgedeploy_nvidia.release import Files, Release, bundle_files, engine_files
from edgedeploy_nvidia.session import Session
from edgedeploy_trt.scripts.nvidia_stack import ENGINE

DEFAULT_ROOT = "edgedeploy"  # in the board's home folder

T = TypeVar("T")


@dataclass
class _Shared:
    """What the boards of one kind have in common. The lock is held while one of them builds the engine."""

    build: Build
    folder: Path | None  # for the engine; None where no other board needs it
    lock: threading.Lock = field(default_factory=threading.Lock)
    engine: Files | None = None
    failure: ModelError | None = None


def _application(build: Build, request: FlashRequest) -> str:
    name = build.manifest.name if request.name is None else request.name
    if name in ("", ".", "..") or "/" in name or "\0" in name:
        raise UsageError("bad-name", f"'{name}' cannot be a folder's name on the board", "pass another --name")
    return name


def _smoke_test(release: Release) -> str:
    build = release.build
    inputs, expected = build.sample()
    prepared = build.prepare(inputs)
    (outputs,), _ = release.run([prepared])
    checks = build.judge(expected, build.finish(outputs, prepared, decoded=True), "device")
    if failed := failures(checks):
        hint = "build with real samples, or with precision: fp32, to learn whether precision is the cause"
        raise ModelError("smoke-test-failed", f"the smoke test failed: {describe(failed[0])}", hint)
    return f"passed, with a largest error of {max((check.error or 0 for check in checks), default=0):.2g}"


class Fleet:
    def __init__(self, addresses: Sequence[str], build: Build, request: FlashRequest, *, interactive: bool) -> None:
        self.addresses, self.build, self.request = addresses, build, request
        self.name = _application(build, request)
        self.root = request.remote_dir or DEFAULT_ROOT
        self.interactive = interactive and len(addresses) == 1
        self.failures: dict[str, EdgeDeployError] = {}
        self._sessions: list[Session] = []

    def _connect(self, address: str) -> Session:
        session = Session(address, interactive=self.interactive)
        self._sessions.append(session)
        return session

    def _each(self, addresses: Sequence[str], step: Callable[[str], T]) -> dict[str, T]:
        """The results of the boards on which `step` succeeds."""
        results = {}
        with ThreadPoolExecutor(self.request.jobs) as pool:
            try:
                for address, future in [(address, pool.submit(step, address)) for address in addresses]:
                    try:
                        results[address] = future.result()
                    except EdgeDeployError as error:
                        self.failures[address] = error
            except BaseException:  # such as Ctrl-C: no board goes on to switch its release
                pool.shutdown(wait=False, cancel_futures=True)
                for session in self._sessions:
                    session.interrupt()
                raise
        return results

    def flash(self) -> list[Flashed]:
        if self.request.rollback:
            messages = self._each(self.addresses, self._roll_back)
        else:
            with tempfile.TemporaryDirectory() as scratch:
                messages = self._install_all(Path(scratch))
        return [
            Flashed(address, str(error), error.exit_code)
            if (error := self.failures.get(address))
            else Flashed(address, messages[address])
            for address in self.addresses
        ]

    def _install_all(self, scratch: Path) -> dict[str, str]:
        kinds = self._each(self.addresses, self._probe)
        shared = {}
        for kind, count in Counter(kinds.values()).items():
            try:
                build = lowered_for(self.build, kind, allow_code=self.request.allow_code)
                shared[kind] = _Shared(build, Path(tempfile.mkdtemp(dir=scratch)) if count > 1 else None)
            except EdgeDeployError as error:
                self.failures.update({address: error for address in kinds if kinds[address] == kind})
        ready = [address for address, kind in kinds.items() if kind in shared]
        return self._each(ready, lambda address: self._install(address, kinds[address], shared[kinds[address]]))

    def _probe(self, address: str) -> Kind:
        with self._connect(address) as session:
            board = probe(session)
        progress(f"{address}: {board}")
        kind = board.kind_for(self.build)
        if board.gpu is None and not (self.request.waive_smoke_test or self.request.dry_run):
            raise MissingError(
                "smoke-test-not-run",
                f"{address} has no usable NVIDIA GPU, so the smoke test cannot run; nothing was changed",
                "check nvidia-smi there, or pass --waive-smoke-test to switch to an engine that has never run",
            )
        return kind

    def _install(self, address: str, kind: Kind, shared: _Shared) -> str:
        with self._connect(address) as session:
            release = Release(session, shared.build, kind, self.root, self.name)
            home, before = release.place["home"], release.place["current"]
            if self.request.dry_run:
                return _would_install(release)
            try:
                origin = self._get_engine(release, shared)
                smoke_test = self._try(release)
            except EdgeDeployError as error:
                error.message += f"; release {before} is still current" if before else "; nothing was installed"
                raise
            name = release.commit(smoke_test)
        return f"{home}/current is now release {name} ({origin}; smoke test {smoke_test})"

    def _get_engine(self, release: Release, shared: _Shared) -> str:
        if ENGINE not in release.plan(shared.engine):
            with shared.lock:
                if failure := shared.failure:
                    raise ModelError(failure.code, failure.message, failure.hint, log=failure.log)
                if shared.engine is None:
                    try:
                        origin = release.install()
                    except ModelError as error:  # the model's fault, and not this board's
                        shared.failure = ModelError(error.code, error.message, error.hint, log=error.log)
                        raise
                    shared.engine = release.download_engine(shared.folder) if shared.folder else None
                    return origin
        return release.install(shared.engine)

    def _try(self, release: Release) -> str:
        if release.kind.gpu is None:
            return "NOT RUN, as waived: there is no GPU"
        progress(f"{release.session.address}: running the smoke test")
        return _smoke_test(release)

    def _roll_back(self, address: str) -> str:
        with self._connect(address) as session:
            place = session.call("look", root=self.root, name=self.name)
            home, current, previous = place["home"], place["current"], place["previous"]
            if not previous:
                state = f"release {current} is the first" if current else "nothing has been flashed"
                hint = "check --name and --remote-dir, or flash the build that you want"
                raise UsageError("no-earlier-release", f"there is nothing to go back to in {home}: {state}", hint)
            if self.request.dry_run:
                return f"would switch {home}/current from release {current} back to {previous}"
            session.call("roll_back", current=current, previous=previous)
        return f"{home}/current is release {previous} again; it was {current}"


def _would_install(release: Release) -> str:
    files = release.plan()
    total = size(sum(path.stat().st_size for path in files.values()))
    steps = [
        f"would upload {total}",
        "use the build's own engine" if ENGINE in files else f"build the engine with {release.kind}",
        "smoke-test it" if release.kind.gpu else "find no GPU for the smoke test",
    ]
    return f"{', '.join(steps)}, and switch {release.place['home']}/current"


def rehearse(build: Build, request: FlashRequest) -> Flashed:
    """A dry run with no board."""
    if request.rollback:
        raise UsageError("no-address", "only a board knows its earlier releases", "pass --device with --rollback")
    with tempfile.TemporaryDirectory() as scratch:
        files = {**bundle_files(build, Path(scratch)), **engine_files(build)}
        total = size(sum(path.stat().st_size for path in files.values()))
    home = f"{request.remote_dir or f'~/{DEFAULT_ROOT}'}/{_application(build, request)}"
    message = (
        f"the build's files match their hashes. flash would upload {len(files)} files ({total}) to {home}/releases, "
        "build an engine there unless the build has one that loads, smoke-test it, and switch the link 'current'"
    )
    return Flashed("dry run", message)

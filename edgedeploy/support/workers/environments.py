"""Pinned, hash-checked Python environments for tools that cannot live in ours, made with uv on first use."""

from __future__ import annotations

import errno
import hashlib
import os
import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from edgedeploy.support.errors import MissingError
from edgedeploy.support.paths import environments_root, save_log
from edgedeploy.support.progress import progress
from edgedeploy.support.workers.client import Worker, WorkerFailure
from edgedeploy.support.workers.pythons import find_python, setting, uv_binary

SETUP_SECONDS = 3600
_READY = "ready"  # written last, so an interrupted set-up is made again from nothing
COMMAND_WORKER = Path(__file__).with_name("command_worker.py")
_UV = Worker("uv", COMMAND_WORKER)


@dataclass(frozen=True)
class Environment:
    """`requirements` lists every package with its hashes, as `uv pip compile --generate-hashes` writes them."""

    name: str  # of its folder
    title: str  # in messages
    pythons: tuple[str, ...]  # the versions that it can use, the best first: ("3.9",)
    requirements: Path
    finish: Callable[[Path], None] | None = None  # gets site-packages, once the packages are in it
    revision: int = 1  # raise it when `finish` changes

    @property
    def digest(self) -> str:
        pins = self.requirements.read_bytes().replace(b"\r\n", b"\n")
        return hashlib.sha256(b"%d\n%b" % (self.revision, pins)).hexdigest()[:12]

    @property
    def folder(self) -> Path:
        return environments_root() / f"{self.name}-{self.digest}"

    @property
    def python(self) -> Path:
        return self.folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")

    @property
    def is_ready(self) -> bool:
        """Also false once the interpreter that it was made from has been removed."""
        return (self.folder / _READY).exists() and self.python.exists()

    def ensure(self) -> Path:
        """The environment's interpreter, after setting it up if need be. Raises MissingError."""
        if not self.is_ready:
            try:
                self._create_once()
            except OSError as error:
                if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR, errno.EEXIST):
                    raise
                raise MissingError(
                    "environment-setup",
                    f"{self.title} cannot be set up in {environments_root()}: {error.strerror}",
                    "set EDGEDEPLOY_ENVS to a folder that you can write to",
                ) from None
        return self.python

    def worker(self, script: Path, env: Mapping[str, str] | None = None) -> Worker:
        """A worker that runs `script` in this environment, which is set up first if need be."""
        return Worker(self.title, script, self.ensure(), tuple((env or {}).items()))

    def _create_once(self) -> None:
        from filelock import FileLock, Timeout

        environments_root().mkdir(parents=True, exist_ok=True)
        lock = FileLock(f"{self.folder}.lock")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            progress(f"Waiting for another run to set up {self.title}")
            lock.acquire()
        try:
            if not self.is_ready:
                self._create()
        finally:
            lock.release()

    def _create(self) -> None:
        progress(f"Setting up {self.title} in {self.folder} (first use only)")
        (self.folder / _READY).unlink(missing_ok=True)
        shutil.rmtree(self.folder, ignore_errors=True)
        version = self.pythons[0]
        base = find_python(self.pythons)
        if base is None:
            progress(f"  No Python {version} was found, so uv fetches one")
        self._uv(
            ["venv", "--no-project", "--python", str(base or version), str(self.folder)],
            "missing-python",
            f"{self.title} needs Python {' or '.join(self.pythons)}, and uv could not provide it",
            f"install Python {version}, and put python{version} on PATH or set {setting(version)} to it",
        )
        flags = ["--require-hashes", "--no-deps", "--only-binary", ":all:", "--compile-bytecode", "--link-mode", "copy"]
        self._uv(
            ["pip", "install", "--python", str(self.python), *flags, "--requirement", str(self.requirements)],
            "environment-setup",
            f"the packages of {self.title} could not be installed",
            "check the network, or set UV_DEFAULT_INDEX to your package mirror, then run the command again",
        )
        if self.finish:
            self.finish(next(self.folder.glob("[Ll]ib/**/site-packages")))
        (self.folder / _READY).touch()

    def _uv(self, arguments: list[str], code: str, failure: str, hint: str) -> None:
        lines: list[str] = []

        def show(line: str) -> None:
            lines.append(line)
            if line.startswith(("Downloading", "Installed")):
                progress(f"  {line}")

        # The folder keeps the settings of whatever project the user is in from reaching uv.
        command = [uv_binary(), "--color", "never", "--directory", str(environments_root()), *arguments]
        try:
            if _UV.call("run", deadline=SETUP_SECONDS, on_progress=show, reuse=False, command=command) == 0:
                return
        except WorkerFailure as stopped:
            lines.append(f"error: {stopped.cause}")
        output = "\n".join(lines)
        shutil.rmtree(self.folder, ignore_errors=True)
        if os.strerror(errno.ENOSPC) in output:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(self.folder))
        first = next((index for index, line in enumerate(lines) if line.lstrip().startswith(("error", "\xd7"))), -3)
        cause = " ".join(" ".join(lines[first:]).split()).removeprefix("error: ")[:400]
        raise MissingError(code, f"{failure}: {cause}", hint, log=save_log("uv", output))

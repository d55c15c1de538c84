"""Puts a build on a board: uploads it, gets it an engine, and runs that."""

from __future__ import annotations

import json
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from edgedeploy.graph import Tensors
from edgedeploy.runtime.build import Build
from edgedeploy.support.errors import MissingError, ModelError
from edgedeploy.support.hashing import file_hash
from edgedeploy.support.progress import progress
from edgedeploy_nvidia.board import Kind, engine_objection, size
from edgedeploy_nvidia.session import Session
from edgedeploy_trt.bundle import LIBRARIES, SCRIPT_NAMES, read_results, write_feeds
from edgedeploy_trt.diagnose import cause_of
from edgedeploy_trt.library import SCRIPTS
from edgedeploy_trt.scripts.nvidia_stack import ENGINE, PLUGIN_LIBRARY, SPEC, read_spec

Files = Mapping[str, Path]  # by their names in the release

SPARE_BYTES = 64 << 20  # for the plugins' objects, the timing cache and the smoke test
BOARD_SLOWNESS = 4  # compile_timeout is chosen for a PC
REPORT_SECONDS = 15
_BUILT = (ENGINE, PLUGIN_LIBRARY)
_SHIPPED = ("model.onnx", "host.onnx", SPEC, "plugins/", f"{LIBRARIES}/")


def bundle_files(build: Build, scratch: Path) -> dict[str, Path]:
    """What builds the engine and finishes its outputs. The user's samples, and all that shows them, stay behind.

    The scripts are edgedeploy's own: a folder from elsewhere could hold any code.
    """
    (scratch / "manifest.json").write_text(json.dumps(build.manifest.without_evidence(), indent=2) + "\n")
    return {
        **{name: build.folder / name for name in build.manifest.files if name.startswith(_SHIPPED)},
        **{name: SCRIPTS / name for name in SCRIPT_NAMES},
        "manifest.json": scratch / "manifest.json",
    }


def engine_files(build: Build) -> dict[str, Path]:
    return {name: build.folder / name for name in _BUILT if name in build.manifest.files}


class Release:
    """A build on its way to one board. Nothing there changes for a user of `current` until `commit`."""

    def __init__(self, session: Session, build: Build, kind: Kind, root: str | None, name: str) -> None:
        self.session, self.build, self.kind = session, build, kind
        self.spec = read_spec(str(build.folder))
        self.place: dict[str, Any] = session.call("look", root=root, name=name)
        self._cached = root is None
        self._reported = time.monotonic()

    def _say(self, text: str) -> None:
        self._reported = time.monotonic()
        progress(f"{self.session.address}: {text}")

    def _remind(self, text: str) -> None:
        if time.monotonic() - self._reported >= REPORT_SECONDS:
            self._say(text)

    def plan(self, built: Files | None = None) -> dict[str, Path]:
        """The files to upload. Raises unless they, and the engine that is still to be built, fit on the disk."""
        own = {} if engine_objection(self.build, self.kind) else engine_files(self.build)
        files = {**bundle_files(self.build, self.session.scratch), **(own or built or {})}
        sizes = {name: path.stat().st_size for name, path in files.items()}
        weights = sum(count for name, count in sizes.items() if name.startswith("model.onnx"))
        needed = sum(sizes.values()) + SPARE_BYTES + (0 if ENGINE in files else 2 * weights)
        if needed > self.place["free"]:
            raise MissingError(
                "disk-full",
                f"{self.session.address} has {size(self.place['free'])} free, and this release needs {size(needed)}",
                f"make room there, for instance by deleting old folders in {self.place['home']}/releases",
            )
        return files

    def begin(self) -> None:
        self.session.call("begin", cached=self._cached)

    def install(self, built: Files | None = None) -> str:
        """`built` is the engine of another board of this kind. Returns how the engine came to be there."""
        files = self.plan(built)
        total, sent = sum(path.stat().st_size for path in files.values()), 0

        def count(chunk: int) -> None:
            nonlocal sent
            sent += chunk
            self._remind(f"uploaded {sent / total:.0%}")

        self.begin()
        self._say(f"uploading {size(total)}")
        for name, path in files.items():
            verified = self.build.manifest.files.get(name) if path == self.build.folder / name else None
            self.session.put(path, f"release/{name}", verified or file_hash(path), count)
        if ENGINE in files:
            return "engine from a board of the same kind" if built and ENGINE in built else "engine uploaded"
        self._build()
        return "engine built there"

    def _build(self) -> None:
        kind, start = self.kind, time.monotonic()
        if self.build.manifest.artifact == "engine":
            self._say(f"{engine_objection(self.build, kind)}, so it stays here")

        def show(output: str) -> None:
            for line in output.splitlines():
                if line.startswith(("compiling ", "building ")):
                    self._say(line)
            self._remind(f"still building, after {time.monotonic() - start:.0f} s")

        try:
            built = self.session.call(
                "build",
                on_output=show,
                module=kind.module,
                timing_cache=f"tensorrt/{kind.version}-sm{kind.gpu.sm if kind.gpu else 0}.cache",
                deadline=self.spec["deadline"] * BOARD_SLOWNESS,
            )
        except ModelError as error:
            cause = cause_of(error.message.removeprefix(f"on {self.session.address}: "))
            hint = "the log has TensorRT's own output; where it ran out of time, raise compile_timeout in the recipe"
            raise ModelError("compile-failed", f"{kind} built no engine: {cause}", hint, log=error.log) from None
        for warning in built["warnings"]:
            self._say(f"warning: {warning}")

    def download_engine(self, folder: Path) -> dict[str, Path]:
        files = {name: folder / name for name in (_BUILT if self.spec["plugin_sources"] else [ENGINE])}
        for name, path in files.items():
            self.session.get(f"release/{name}", path)
        return files

    def run(self, feeds: Sequence[Tensors], timed_runs: int = 0) -> tuple[list[Tensors], list[float]]:
        """The outputs for each feed, and the latencies of the timed runs in milliseconds."""
        with tempfile.TemporaryDirectory() as scratch:
            tensors = Path(scratch)
            write_feeds(self.build.folder, feeds, tensors)
            for path in sorted(tensors.iterdir()):
                self.session.put(path, f"tensors/{path.name}", file_hash(path))
            ran = self.session.call(
                "run", module=self.kind.module, feeds=len(feeds), runs=timed_runs, deadline=self.spec["deadline"]
            )
            for name in (f"out-{n}-{i}.npy" for n in range(len(feeds)) for i in range(len(self.spec["outputs"]))):
                self.session.get(f"tensors/{name}", tensors / name)
            return list(read_results(self.build.folder, len(feeds), tensors)), ran["latencies_ms"]

    def commit(self, smoke_test: str) -> str:
        facts = {"build": self.build.manifest.key, "tensorrt": str(self.kind), "smoke_test": smoke_test}
        label = "".join(filter(str.isalnum, self.build.manifest.key))[:8]
        return self.session.call("commit", label=label, facts=facts)

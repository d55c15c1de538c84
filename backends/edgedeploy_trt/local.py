"""The TensorRT on this machine: its workers, and what `doctor` says about it."""

from __future__ import annotations

from edgedeploy.contracts.finding import Finding
from edgedeploy.support import extras
from edgedeploy.support.workers import Worker
from edgedeploy_trt.library import SCRIPTS, Library, installed, library_name, local_gpu, parser_for
from edgedeploy_trt.scripts.nvidia_stack import CLASSIC, RTX


def worker(library: Library, script: str = "build_engine.py") -> Worker:
    return Worker(library_name(library.version), SCRIPTS / script)


def parser_worker() -> Worker:
    return Worker("TensorRT's parser", SCRIPTS.with_name("parsed") / "parser_worker.py")


def warm(library: Library) -> None:
    if parser_for(library):
        parser_worker().warm()
    if library.builds_here:
        if library.version is None:
            extras.require(RTX, "rtx", "building an engine without classic TensorRT and a GPU")
        worker(library).warm()


def findings() -> list[Finding]:
    from edgedeploy_trt.scripts.build_engine import find_headers, find_nvcc

    rtx, classic, gpu = installed(RTX), installed(CLASSIC), local_gpu()
    builds = bool(rtx or (classic and gpu))
    found = [
        Finding("TensorRT-RTX", builds, rtx or "not installed", None if builds else extras.install_command("rtx")),
        Finding("TensorRT", True, classic or "not installed; only engines for the classic runtime need it"),
        Finding("NVIDIA GPU", True, str(gpu) if gpu else "none, so engines are built here but not run"),
    ]
    if classic and gpu:
        found.append(Finding("nvcc", True, find_nvcc() or "not found; only CUDA plugins need it"))
        found.append(Finding("TensorRT headers", True, find_headers() or "not found; only CUDA plugins need them"))
    return found

"""Runs, times and flashes TensorRT builds on this machine, or on one that SSH reaches."""

from __future__ import annotations

import sys
from collections.abc import Sequence

from edgedeploy.graph import Tensors
from edgedeploy.runtime.build import Build
from edgedeploy.runtime.driver import Device, Driver, Flashed, FlashRequest, Timing
from edgedeploy.support.errors import UsageError
from edgedeploy.support.hashing import value_hash
from edgedeploy_nvidia import address as addresses
from edgedeploy_nvidia.board import Board, lowered_for, probe, suits
from edgedeploy_nvidia.fleet import Fleet, rehearse
from edgedeploy_nvidia.release import Release
from edgedeploy_nvidia.session import Session
from edgedeploy_trt.library import local_gpu
from edgedeploy_trt.scripts.nvidia_stack import read_spec

METHOD = "one inference at a time after a warm-up, from inputs in the board's memory to outputs there; no host tail"


def _can_ask() -> bool:
    return sys.stdin is not None and sys.stdin.isatty()


def _check_consent(address: str, build: Build, allow_code: bool) -> None:
    spec = read_spec(str(build.folder))
    if address == "local" and not allow_code and (spec["plugin_sources"] or spec["plugin_libraries"]):
        message = "this build holds plugins, whose code would run on this machine"
        raise UsageError("stored-code", message, "pass --allow-code if you trust the folder")


class NvidiaDriver(Driver):
    backend = "trt"
    addresses = addresses.FORMS

    def __init__(self) -> None:
        self._just_probed: dict[str, Board] = {}  # by `adapt`, for the run that follows it

    def claims(self, address: str) -> bool:
        return addresses.claims(address)

    def discover(self) -> list[Device]:
        """Boards on the network are never searched for."""
        return [self.probe("local")] if local_gpu() else []

    def _board(self, address: str) -> Board:
        with Session(address, interactive=_can_ask()) as session:
            return probe(session)

    def probe(self, address: str) -> Device:
        board = self._board(address)
        if address == "local":
            board.require_gpu()
        return Device(address, str(board))

    def adapt(self, address: str, build: Build, *, allow_code: bool = False) -> Build:
        board = self._board(address)
        board.require_gpu()
        _check_consent(address, build, allow_code)
        adapted = lowered_for(build, board.kind_for(build), allow_code=allow_code)
        self._just_probed[address] = board
        return adapted

    def _run(
        self, address: str, build: Build, feeds: Sequence[Tensors], timed_runs: int
    ) -> tuple[Board, list[Tensors], list[float]]:
        with Session(address, interactive=_can_ask()) as session:
            board = self._just_probed.pop(address, None) or probe(session)
            board.require_gpu()
            kind = board.kind_for(build)
            if not suits(build, kind):
                hint = "run the build that edgedeploy.devices.on_device.for_device gives"
                raise UsageError("wrong-device", f"this build was not lowered for {kind}, which {address} has", hint)
            name = value_hash([build.manifest.files, kind])[:16]
            release = Release(session, build, kind, None, name)
            if release.place["intact"]:
                release.begin()
            else:
                release.install()
                release.commit("not run")
            return board, *release.run(feeds, timed_runs)

    def run(self, address: str, build: Build, feeds: Sequence[Tensors]) -> list[Tensors]:
        return self._run(address, build, feeds, 0)[1]

    def bench(self, address: str, build: Build, feed: Tensors, runs: int) -> Timing:
        board, _, latencies = self._run(address, build, [feed], runs)
        device = f"{board.model or board.gpu}, {board.kind_for(build)}"
        return Timing(device, latencies, 1000 * len(latencies) / sum(latencies), METHOD)

    def flash(self, addresses: Sequence[str], build: Build, request: FlashRequest) -> list[Flashed]:
        if request.out:
            hint = "the build folder is what goes to a board; `edgedeploy package` writes other layouts"
            raise UsageError("bad-option", "--out is for an OAK's application package", hint)
        if not addresses:
            return [rehearse(build, request)]
        if "local" in addresses and not (request.rollback or request.dry_run):
            _check_consent("local", build, request.allow_code)
        return Fleet(addresses, build, request, interactive=_can_ask()).flash()

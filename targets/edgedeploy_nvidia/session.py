"""One connection to a board's agent. Names and paths travel as JSON, so no shell ever reads them."""

from __future__ import annotations

import contextlib
import json
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import IO, Any, Self

from edgedeploy.support.errors import EdgeDeployError, MissingError, ModelError, UsageError
from edgedeploy.support.hashing import file_hash
from edgedeploy.support.paths import save_log
from edgedeploy_nvidia.address import CONNECT_SECONDS, python_command

AGENT = Path(__file__).with_name("board_worker.py")
READY = b"edgedeploy-agent-ready\n"
CHUNK = 1 << 20
START_SECONDS = CONNECT_SECONDS + 12
_HINTS = {
    "Host key verification failed": "connect once with plain ssh, and check the host key that it shows",
    "Permission denied": "set up a key for this board with ssh-copy-id",
    "Could not resolve": "check the host's name, or use its IP address",
    "not found": "the board needs python3; add ?python=PATH to the address to name another",
    "No such file": "the board needs python3; add ?python=PATH to the address to name another",
}


class Session:
    def __init__(self, address: str, *, interactive: bool = False) -> None:
        source = AGENT.read_bytes()
        boot = f"import sys;exec(sys.stdin.buffer.read({len(source)}))"
        command = python_command(address, boot, interactive=interactive)
        self.address = address
        self._connected = False
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        self._scratch = tempfile.TemporaryDirectory(prefix="edgedeploy-")
        self.scratch = Path(self._scratch.name)  # on this machine, for files to upload
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._errors)
        assert self._process.stdin and self._process.stdout
        self._requests, self._replies = self._process.stdin, self._process.stdout
        # ssh's own timeout does not cover a jump host or a stuck login script. A person at a prompt gets no limit.
        watchdog = threading.Timer(START_SECONDS, self._process.kill)
        try:
            if not interactive:
                watchdog.start()
            self._write([source])
            while self._line() != READY:  # a login script may print first
                pass
            self._connected = True
        except BaseException:
            self.close()
            raise
        finally:
            watchdog.cancel()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """The agent clears away whatever it has not committed."""
        for pipe in (self._requests, self._replies):
            with contextlib.suppress(OSError):
                pipe.close()
        self._wait()
        self._errors.close()
        self._scratch.cleanup()

    def interrupt(self) -> None:
        """Ends the connection from another thread."""
        self._process.terminate()

    def _wait(self) -> None:
        try:
            self._process.wait(CONNECT_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()

    def _lost(self) -> MissingError:
        self._wait()
        self._errors.seek(0)
        said = self._errors.read().decode(errors="replace").strip()
        last = said.splitlines()[-1].strip() if said else "it did not answer"
        if self._connected:
            message = f"the connection to {self.address} was lost{f': {last}' if said else ''}"
            return MissingError("connection-lost", message, "check the board's power and network, and try again")
        usual = "check that the board is on and that plain ssh reaches it"
        hint = next((hint for sign, hint in _HINTS.items() if sign in said), usual)
        return MissingError("no-device", f"cannot reach {self.address}: {last}", hint)

    def _write(self, chunks: Iterable[bytes]) -> None:
        try:
            for chunk in chunks:
                self._requests.write(chunk)
            self._requests.flush()
        except ConnectionError:
            raise self._lost() from None

    def _line(self) -> bytes:
        line = self._replies.readline()
        if not line.endswith(b"\n"):
            raise self._lost()
        return line

    def _refused(self, reply: dict[str, Any]) -> EdgeDeployError:
        kind = {1: ModelError, 2: UsageError}.get(reply["exit_code"], MissingError)
        log = save_log("board", f"{reply['log']}\n{reply['error']}\n") if reply["log"].strip() else None
        return kind("device-failed", f"on {self.address}: {reply['error']}", log=log)

    def call(
        self,
        action: str,
        /,
        *,
        payload: Iterable[bytes] = (),
        sink: IO[bytes] | None = None,
        on_output: Callable[[str], None] | None = None,
        **arguments: Any,
    ) -> Any:
        self._write([json.dumps({"action": action, "arguments": arguments}).encode() + b"\n"])
        self._write(payload)
        while True:
            reply = json.loads(self._line())
            if "result" in reply:
                return reply["result"]
            if "error" in reply:
                raise self._refused(reply)
            if "bytes" in reply and sink:
                sink.write(self._replies.read(reply["bytes"]))
            elif on_output:
                on_output(reply["output"])

    def put(self, path: Path, name: str, digest: str, on_bytes: Callable[[int], None] | None = None) -> None:
        """The board holds what it received against `digest`."""
        size = path.stat().st_size

        def chunks(file: IO[bytes]) -> Iterable[bytes]:
            for start in range(0, size, CHUNK):
                length = min(CHUNK, size - start)
                yield file.read(length).ljust(length, b"\0")  # a file that shrank fails its hash, and cannot hang
                if on_bytes:
                    on_bytes(length)

        with path.open("rb") as file:
            self.call("put", payload=chunks(file), name=name, size=size, digest=digest)

    def get(self, name: str, path: Path) -> None:
        with path.open("wb") as file:
            digest = self.call("get", sink=file, name=name)
        if file_hash(path) != digest:
            raise MissingError("device-failed", f"{name} came from {self.address} with the wrong hash", "try again")

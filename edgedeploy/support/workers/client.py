"""Starts, reuses and stops worker processes."""

from __future__ import annotations

import atexit
import contextlib
import errno
import json
import os
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from edgedeploy.support.errors import ModelError
from edgedeploy.support.paths import save_log

HOST = Path(__file__).with_name("host.py")
CALLS_PER_PROCESS = 400  # vendor libraries leak


class WorkerFailure(ModelError):
    """A worker raised, died or ran out of time. Callers that know more turn it into a better error."""

    def __init__(
        self, tool: str, kind: Literal["raised", "crashed", "timeout"], cause: str, output: str, exception: str = ""
    ) -> None:
        verb = {"raised": "failed", "crashed": "crashed", "timeout": "was stopped"}[kind]
        hint = "the log has the tool's own output"
        super().__init__(f"worker-{kind}", f"{tool} {verb}: {cause}", hint, log=save_log(tool.split()[0], output))
        self.kind = kind
        self.cause = cause
        self.output = output  # all that the worker printed during the call
        self.exception = exception  # the class name of what it raised


@dataclass(frozen=True)
class Worker:
    """A standalone Python file whose top-level functions take and return JSON values.

    Tensors travel as `.npy` files. Equal workers share a pool of processes, and calls are thread-safe.
    """

    tool: str  # its name in messages
    script: Path
    python: Path = Path(sys.executable)
    env: tuple[tuple[str, str], ...] = ()

    def warm(self) -> None:
        """Starts a process now, so that its imports overlap with other work."""
        with _lock:
            if not _idle.get(self):
                _idle[self] = [_Process(self)]

    def call(
        self,
        action: str,
        /,
        *,
        deadline: float,
        on_progress: Callable[[Any], None] | None = None,
        reuse: bool = True,
        **arguments: Any,
    ) -> Any:
        """Calls `action(**arguments)`, for at most `deadline` seconds.

        A function with a `progress` parameter gets a callback whose events reach `on_progress`.
        Pass `reuse=False` when the call leaves state behind, such as a loaded library.
        """
        process = self._take()
        keep = False
        try:
            reply = process.exchange({"action": action, "arguments": arguments}, deadline, on_progress)
            keep = reuse and process.calls < CALLS_PER_PROCESS
            if error := reply.get("error"):
                if error["errno"] == errno.ENOSPC:
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
                raise WorkerFailure(self.tool, "raised", error["message"], process.output(), error["type"])
            return reply["result"]
        finally:
            if keep:
                with _lock:
                    _idle.setdefault(self, []).append(process)
            else:
                process.stop()

    def _take(self) -> _Process:
        with _lock:
            while _idle.get(self):
                process = _idle[self].pop()
                if process.popen.poll() is None:
                    return process
                process.stop()
        return _Process(self)


class _Process:
    def __init__(self, worker: Worker) -> None:
        self.tool = worker.tool
        self.calls = 0
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115
        self._log_start = 0
        self._replies: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        env = {**os.environ, **dict(worker.env)}
        if worker.python != Path(sys.executable):
            env = {key: value for key, value in env.items() if key not in ("PYTHONPATH", "PYTHONHOME")}
        watched, self._lifeline = os.pipe()
        inherited = [watched] if os.name == "posix" else []
        self.popen = subprocess.Popen(
            [worker.python, HOST, worker.script, *map(str, inherited)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=env,
            pass_fds=inherited,
            start_new_session=True,
        )
        os.close(watched)
        _alive.add(self)
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self) -> None:
        assert self.popen.stdout
        with self.popen.stdout as lines:
            for line in lines:
                self._replies.put(line)
        self._replies.put(b"")

    def exchange(self, request: object, deadline: float, on_progress: Callable[[Any], None] | None) -> dict[str, Any]:
        assert self.popen.stdin
        if self.calls:
            self._log_start = os.fstat(self._log.fileno()).st_size
        self.calls += 1
        end = time.monotonic() + deadline
        with contextlib.suppress(BrokenPipeError):  # a dead worker is reported below, with its output
            self.popen.stdin.write(json.dumps(request, default=os.fspath).encode() + b"\n")
            self.popen.stdin.flush()
        while True:
            try:
                line = self._replies.get(timeout=min(max(end - time.monotonic(), 0), threading.TIMEOUT_MAX))
            except queue.Empty:
                raise WorkerFailure(self.tool, "timeout", f"no answer after {deadline:g} s", self.output()) from None
            if not line.endswith(b"\n"):
                raise WorkerFailure(self.tool, "crashed", self._death(), self.output())
            reply = json.loads(line)
            if "progress" not in reply:
                return reply
            if on_progress:
                on_progress(reply["progress"])

    def _death(self) -> str:
        status = self.popen.wait()
        how = f"{signal.strsignal(-status)} (signal {-status})" if status < 0 else f"exit status {status}"
        last = self.output().strip().splitlines()[-1:]
        return ": ".join([how, *last])

    def output(self) -> str:
        if self._log.closed:
            return ""
        self._log.seek(self._log_start)
        return self._log.read().decode(errors="replace")

    def stop(self) -> None:
        try:
            _alive.remove(self)
        except KeyError:
            return
        self.popen.kill()
        os.close(self._lifeline)  # the watchdog now kills whatever the worker started
        self.popen.wait()
        assert self.popen.stdin
        with contextlib.suppress(OSError):
            self.popen.stdin.close()
        self._log.close()


_lock = threading.Lock()
_idle: dict[Worker, list[_Process]] = {}
_alive: set[_Process] = set()


@atexit.register
def stop_workers() -> None:
    """Ends every worker, busy or idle. Later calls start new ones."""
    with _lock:
        _idle.clear()
    running = list(_alive)
    for process in running:  # so that they give their memory back side by side
        process.popen.kill()
    for process in running:
        process.stop()

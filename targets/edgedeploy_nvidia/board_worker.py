"""The agent on a board. It arrives over the connection, so the board needs only its Python 3.6, and keeps no copy.

Requests and replies are JSON lines; a file's bytes follow the line that announces them. A release is put together in
a hidden folder, and nothing but the last rename of `commit` or `roll_back` changes what `current` is.
"""

import contextlib
import errno
import fcntl
import hashlib
import json
import os
import platform
import select
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from typing import IO, Any, Dict, Iterator, List, Optional

READY = "edgedeploy-agent-ready"
RESULT = "edgedeploy-result:"
RECORD = "release.json"
CHUNK = 1 << 20
IDLE_SECONDS = 3600  # a connection that dies without a word must not leave the agent waiting for ever
PROBE_SECONDS = 90
HEARTBEAT_SECONDS = 2
KEPT_CACHED = 8
# TensorRT runs in a child, where it can hang or abort.
CHILD = """
try:
    reply = {{"result": {function}(**json.loads(sys.argv[1]))}}
except Exception as error:
    code = getattr(error, "exit_code", 3 if isinstance(error, OSError) else 1)
    reply = {{"error": str(error) or repr(error), "exit_code": code}}
print("\\n" + {marker!r} + json.dumps(reply), flush=True)
os._exit(0)
"""


class Refusal(Exception):
    def __init__(self, message: str, exit_code: int = 3, log: str = "") -> None:
        super().__init__(message)
        self.exit_code = exit_code
        self.log = log


class Hangup(BaseException):
    """The other end has gone."""


def sha256(path: str) -> str:
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        for chunk in iter(lambda: file.read(CHUNK), b""):
            digest.update(chunk)
    return digest.hexdigest()


def on_disk(text: str) -> str:
    """A path's UTF-8 bytes, even under the ASCII locale that Python 3.6 gets from SSH."""
    return os.fsdecode(text.encode("utf-8", "surrogateescape"))


def readable(path: str) -> str:
    return os.fsencode(path).decode("utf-8", "replace")


def first_line(path: str) -> Optional[str]:
    try:
        with open(path, "rb") as file:
            return file.readline().decode(errors="replace").strip("\0\n ")
    except OSError:
        return None


def cache_root() -> str:
    return os.path.expanduser(os.environ.get("EDGEDEPLOY_CACHE") or "~/.cache/edgedeploy")


def sync(path: str) -> None:
    handle = os.open(path, os.O_RDONLY)
    try:
        os.fsync(handle)
    finally:
        os.close(handle)


def damage(release: str) -> Optional[str]:
    """Why the release is not as it was installed, if it is not."""
    try:
        for name, digest in read_record(release)["files"].items():
            if sha256(os.path.join(release, on_disk(name))) != digest:
                return f"{name} has changed"
    except (OSError, ValueError, KeyError) as error:
        return str(error)
    return None


def read_record(release: str) -> Dict[str, Any]:
    with open(os.path.join(release, RECORD), encoding="utf-8") as file:
        return json.load(file)


class Agent:
    def __init__(self, requests: IO[bytes], replies: IO[bytes]) -> None:
        self.requests, self.replies = requests, replies
        self.cleanup = contextlib.ExitStack()
        self.home = ""  # the application's folder
        self.work = ""  # this session's hidden folder in it: release/ and tensors/

    def send(self, message: Dict[str, Any], payload: bytes = b"") -> None:
        try:
            self.replies.write(json.dumps(message).encode() + b"\n" + payload)
            self.replies.flush()
        except OSError:
            raise Hangup from None

    def serve(self) -> None:
        self.replies.write(b"\n" + READY.encode() + b"\n")
        self.replies.flush()
        while True:
            signal.alarm(IDLE_SECONDS)
            line = self.requests.readline()
            signal.alarm(0)
            if not line.endswith(b"\n"):
                return
            request = json.loads(line.decode())
            try:
                self.send({"result": getattr(self, "do_" + request["action"])(**request["arguments"])})
            except Refusal as refusal:
                self.send({"error": str(refusal), "exit_code": refusal.exit_code, "log": refusal.log})
            except OSError as error:
                full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
                self.send({"error": "its disk is full" if full else readable(str(error)), "exit_code": 3, "log": ""})

    def child(self, source: str, function: str, arguments: Dict[str, Any], deadline: float, cwd: str = "/") -> Any:
        code = "import json, os, sys\n" + source + CHILD.format(function=function, marker=RESULT)
        command = [sys.executable, "-B", "-c", code, json.dumps(arguments)]
        pipes: Dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        output, end, finished = b"", time.monotonic() + deadline, False
        with subprocess.Popen(command, cwd=cwd, start_new_session=True, **pipes) as process:
            assert process.stdout
            try:
                while not finished and time.monotonic() < end:
                    chunk = b""
                    if select.select([process.stdout], [], [], min(HEARTBEAT_SECONDS, deadline))[0]:
                        chunk = os.read(process.stdout.fileno(), CHUNK)
                        output, finished = output + chunk, not chunk
                    self.send({"output": chunk.decode(errors="replace")})  # also how a lost connection is noticed
            finally:
                os.killpg(process.pid, signal.SIGKILL)
        log, marked, rest = output.decode(errors="replace").rpartition(RESULT)
        if not marked:
            how = f"crashed (status {process.returncode})" if finished else f"was stopped after {deadline:g} s"
            raise Refusal(": ".join([f"TensorRT {how}", *rest.strip().splitlines()[-1:]]), 1, rest)
        reply = json.loads(rest.splitlines()[0])
        if "error" in reply:
            raise Refusal(reply["error"], reply["exit_code"], log)
        return reply["result"]

    def do_probe(self, stack: str, modules: List[str]) -> Dict[str, Any]:
        return {
            "gpu": self.child(stack, "find_gpu", {}, PROBE_SECONDS),
            "versions": {name: self.child(stack, "find_version", {"module": name}, PROBE_SECONDS) for name in modules},
            "machine": platform.machine(),
            "model": first_line("/sys/firmware/devicetree/base/model"),
            "python": readable(sys.executable),
            "free": shutil.disk_usage(self._existing(os.path.expanduser("~"))).free,
        }

    @staticmethod
    def _existing(path: str) -> str:
        while not os.path.exists(path):
            path = os.path.dirname(path)
        return path

    def _current(self) -> Optional[str]:
        link = os.path.join(self.home, "current")
        return os.path.basename(os.readlink(link)) if os.path.islink(link) else None

    def _release(self, name: str) -> str:
        return os.path.join(self.home, "releases", name)

    def do_look(self, root: Optional[str], name: str) -> Dict[str, Any]:
        """Chooses the application, and changes nothing. With no root, it is one of the engines kept for `run`."""
        base = os.path.join(cache_root(), "engines") if root is None else os.path.expanduser(on_disk(root))
        self.home = os.path.join(os.path.expanduser("~"), base, on_disk(name))
        current, previous = self._current(), None
        if current is None and os.path.lexists(os.path.join(self.home, "current")):
            raise Refusal(f"{readable(self.home)}/current is not a link that edgedeploy made", 2)
        with contextlib.suppress(OSError, ValueError, KeyError):
            previous = current and read_record(self._release(current))["previous"]
        return {
            "home": readable(self.home),
            "current": current,
            "previous": previous,
            "intact": bool(root is None and current and not damage(self._release(current))),
            "free": shutil.disk_usage(self._existing(self.home)).free,
        }

    @contextlib.contextmanager
    def _locked(self, folder: str, flags: int = 0) -> Iterator[None]:
        handle = os.open(folder, os.O_RDONLY)
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | flags)
            yield
        finally:
            os.close(handle)

    def do_begin(self, cached: bool) -> None:
        os.makedirs(os.path.join(self.home, "releases"), exist_ok=True)
        with self._locked(self.home):
            for name in os.listdir(self.home):
                if name.startswith(".incoming-"):  # left by a power cut, unless another session holds it
                    stale = os.path.join(self.home, name)
                    with contextlib.suppress(OSError), self._locked(stale, fcntl.LOCK_NB):
                        shutil.rmtree(stale)
            self.work = tempfile.mkdtemp(prefix=".incoming-", dir=self.home)
            self.cleanup.enter_context(self._locked(self.work))
        self.cleanup.callback(shutil.rmtree, self.work, ignore_errors=True)
        for part in ("release", "tensors"):
            os.mkdir(os.path.join(self.work, part))
        if cached:
            engines = os.path.dirname(self.home)
            kept = sorted((os.path.join(engines, name) for name in os.listdir(engines)), key=os.path.getmtime)
            for old in kept[:-KEPT_CACHED]:
                shutil.rmtree(old, ignore_errors=True)

    def _inside(self, name: str) -> str:
        path = os.path.normpath(os.path.join(self.work, on_disk(name)))
        if not self.work or not path.startswith(os.path.normpath(self.work) + os.sep):
            raise Refusal(f"{name} is outside the release", 2)
        return path

    def _payload(self, size: int) -> Iterator[bytes]:
        while size:
            signal.alarm(IDLE_SECONDS)
            chunk = self.requests.read(min(size, CHUNK))
            if not chunk:
                raise Hangup
            size -= len(chunk)
            yield chunk

    def do_put(self, name: str, size: int, digest: str) -> None:
        chunks = self._payload(size)
        try:
            path = self._inside(name)
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with open(path, "wb") as file:
                for chunk in chunks:
                    file.write(chunk)
        finally:
            for _ in chunks:  # after a failure too, or the rest would be read as requests
                pass
        if sha256(path) != digest:
            raise Refusal(f"{name} arrived with the wrong hash")

    def do_get(self, name: str) -> str:
        path = self._inside(name)
        with open(path, "rb") as file:
            for chunk in iter(lambda: file.read(CHUNK), b""):
                self.send({"bytes": len(chunk)}, chunk)
        return sha256(path)

    def do_build(self, module: str, timing_cache: str, deadline: float) -> Any:
        release = os.path.join(self.work, "release")
        arguments = {"folder": ".", "module": module, "timing_cache": os.path.join(cache_root(), timing_cache)}
        return self.child("from build_engine import build", "build", arguments, deadline, release)

    def do_run(self, module: str, feeds: int, runs: int, deadline: float) -> Any:
        """Runs the release that is being put together, or else the current one."""
        release = os.path.join(self.work, "release")
        if not os.path.exists(os.path.join(release, "run_engine.py")):
            release = os.path.join(self.home, "current")
        tensors = os.path.join(self.work, "tensors")
        arguments = {"folder": ".", "tensors": tensors, "feeds": feeds, "runs": runs, "module": module}
        return self.child("from run_engine import run", "run", arguments, deadline, release)

    def _switch(self, name: str) -> None:
        link = os.path.join(self.home, ".next")
        if os.path.lexists(link):
            os.remove(link)
        os.symlink(os.path.join("releases", name), link)
        os.replace(link, os.path.join(self.home, "current"))
        sync(self.home)

    def do_commit(self, label: str, facts: Dict[str, Any]) -> str:
        release = os.path.join(self.work, "release")
        paths = [os.path.join(folder, name) for folder, _, names in os.walk(release) for name in names]
        files = {readable(os.path.relpath(path, release)): sha256(path) for path in paths}
        with self._locked(self.home):
            with open(os.path.join(release, RECORD), "w", encoding="utf-8") as file:
                json.dump(dict(facts, files=files, previous=self._current()), file, indent=1, sort_keys=True)
            for path in [*paths, os.path.join(release, RECORD), *(folder for folder, _, _ in os.walk(release))]:
                sync(path)
            # Numbered, since a board's clock is often wrong.
            numbers = [name.partition("-")[0] for name in os.listdir(self._release(""))]
            name = f"{max((int(each) for each in numbers if each.isdigit()), default=0) + 1:04}-{label}"
            os.rename(release, self._release(name))
            sync(self._release(""))
            self._switch(name)
        return name

    def do_roll_back(self, current: str, previous: str) -> None:
        with self._locked(self.home):
            if self._current() != current:
                raise Refusal("another flash has just changed its release")
            fault = damage(self._release(previous))
            if fault:
                raise Refusal(f"release {previous} is no longer whole: {readable(fault)}", 1)
            self._switch(previous)


def hang_up(number: int, frame: Any) -> None:
    raise Hangup


def main() -> None:
    for number in (signal.SIGALRM, signal.SIGHUP, signal.SIGTERM, signal.SIGINT):
        signal.signal(number, hang_up)
    agent = Agent(sys.stdin.buffer, sys.stdout.buffer)
    with contextlib.suppress(Hangup), agent.cleanup:
        agent.serve()


if __name__ == "__main__":
    main()

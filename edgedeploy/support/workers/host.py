"""The main program of every worker process: `python host.py WORKER_FILE [LIFELINE_FD]`.

It loads the worker file and calls its functions, one JSON line per request and reply. It suits Python 3.6.
"""

import importlib.util
import inspect
import json
import os
import signal
import sys
import traceback
from typing import Any, Dict


def die_with_parent(lifeline: int) -> None:
    """Forks a watchdog that kills this process group when the parent's end of the pipe closes.

    A thread would not do: a hung compiler holds the interpreter lock.
    """
    if os.fork() == 0:
        os.closerange(0, 3)
        os.read(lifeline, 1)
        os.killpg(0, signal.SIGKILL)
    os.close(lifeline)


def load(path: str) -> Any:
    spec = importlib.util.spec_from_file_location("edgedeploy_worker", path)
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    sys.modules[spec.name] = module
    spec.loader.exec_module(module)
    return module


def main() -> None:
    del sys.path[0]  # this folder's modules must not shadow an SDK's
    if len(sys.argv) > 2:
        die_with_parent(int(sys.argv[2]))
    # Vendor code prints to stdout, so the protocol moves to descriptors of its own.
    requests, replies = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)

    def send(message: Dict[str, Any]) -> None:
        sys.stdout.flush()
        sys.stderr.flush()
        replies.write(json.dumps(message) + "\n")
        replies.flush()

    worker = load(sys.argv[1])
    for line in requests:
        request = json.loads(line)
        try:
            function = getattr(worker, request["action"])
            if "progress" in inspect.signature(function).parameters:
                request["arguments"]["progress"] = lambda event: send({"progress": event})
            send({"result": function(**request["arguments"])})
        except Exception as error:
            traceback.print_exc()
            send({"error": {"type": type(error).__name__, "message": str(error), "errno": getattr(error, "errno", 0)}})
    os._exit(0)


if __name__ == "__main__":
    main()

"""python simulated_worker.py STAND_INS APPLICATION.py [ARGUMENT...]

Runs an application in its own Python, with a family's stand-ins for the hardware. That package has a module `patches`,
in which `install()` gives the flags that name the simulated cameras, and `report()` what was measured. Its modules
import this one as `simulated_worker`, to ask edgedeploy for the frames and the networks' outputs.
"""

import faulthandler
import importlib
import json
import os
import runpy
import sys
import threading
import traceback
from multiprocessing.connection import Client
from pathlib import Path
from typing import Any, NoReturn

_line: Any = []  # its address and its key
_own = threading.local()


def ask(name: str, *arguments: Any) -> Any:
    """Calls that method of simulation.Hardware."""
    try:
        if not hasattr(_own, "connection"):
            _own.connection = Client(_line[0], authkey=_line[1].encode())
        _own.connection.send((name, *arguments))
        return _own.connection.recv()
    except (EOFError, OSError):  # edgedeploy has ended, or has an error to tell
        os._exit(1)


def refuse(code: str, message: str, hint: str) -> NoReturn:
    """Ends the simulation from any thread, whatever exceptions the application catches."""
    sys.stdout.flush()
    ask("refuse", code, message, hint)
    os._exit(1)


def no_stand_in(name: str) -> NoReturn:
    hint = "take it out of the application while you simulate, or run the application on a device"
    refuse("no-stand-in", f"the application uses {name}, which cannot be simulated", hint)


def main() -> int:
    _line[:] = json.loads(os.environ.pop("EDGEDEPLOY_HARDWARE"))
    sys.modules["simulated_worker"] = sys.modules[__name__]
    # An SDK may log to the standard output, which is to be the application's alone.
    sys.stdout = os.fdopen(os.dup(1), "w", encoding=sys.stdout.encoding, errors=sys.stdout.errors)
    os.dup2(2, 1)
    _, stand_ins, application, *arguments = sys.argv
    sys.path[0] = str(Path(stand_ins).parent)
    patches = importlib.import_module(f"{Path(stand_ins).name}.patches")
    faulthandler.enable()  # in front of the handler that the SDK may have put in
    sys.path[0] = str(Path(application).resolve().parent)
    sys.argv = [application, *patches.install(), *arguments]
    try:
        runpy.run_path(application, run_name="__main__")
    except SystemExit as end:
        if isinstance(end.code, int) and end.code:
            return end.code
        if end.code:
            print(end.code, file=sys.stderr)
            return 1
    except KeyboardInterrupt:
        return 130
    except Exception:
        traceback.print_exc()
        return 1
    ask("finish", patches.report())
    return 0


if __name__ == "__main__":
    status = main()
    try:
        sys.stdout.flush()
    finally:
        os._exit(status)  # a thread that the application left running would keep the process alive

"""The line to edgedeploy, which has the videos and executes the blobs."""

import json
import os
import sys
import threading
from multiprocessing.connection import Client
from typing import Any, NoReturn

_ADDRESS, _KEY = json.loads(os.environ.pop("EDGEDEPLOY_HARDWARE"))
_own = threading.local()


def ask(name: str, *arguments: Any) -> Any:
    try:
        if not hasattr(_own, "connection"):
            _own.connection = Client(_ADDRESS, authkey=_KEY.encode())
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
    hint = "take it out of the application while you simulate, or run the application on a camera"
    refuse("no-stand-in", f"the application uses {name}, which cannot be simulated", hint)

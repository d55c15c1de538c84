"""The stand-in for Script, which runs the node's own text."""

import builtins
import sys
import traceback
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import depthai as dai
from simulated_worker import refuse

from .base import Ports, Running, StandIn
from .rig import Rig

_ON_THE_NETWORK = {"socket", "http", "urllib", "socketserver"}  # a camera has these, but a simulation opens no port


def _import(name: str, *arguments: Any, **keywords: Any) -> Any:
    package = name.partition(".")[0]
    if package not in sys.stdlib_module_names or package in _ON_THE_NETWORK:
        raise ImportError(f"a simulated Script has no module {name}")
    return __import__(name, *arguments, **keywords)


class Script(StandIn):
    stands_for = dai.node.Script

    def __init__(self, rig: Rig) -> None:
        self._node, self._text, self._name = rig.add(Running), "", "script"
        self._node.work = self._run
        self.inputs = Ports(lambda name: self._node.createInput(f"in {name}"))
        self.outputs = Ports(lambda name: self._node.createOutput(f"out {name}"))

    def setScript(self, script: Any, name: str = "") -> None:
        self._text, self._name = script if isinstance(script, str) else bytes(script).decode(), name or self._name

    def setScriptPath(self, path: Any, name: str = "") -> None:
        self.setScript(Path(path).read_text("utf-8"), name or str(path))

    def _run(self) -> None:
        levels: dict[str, Any] = dict.fromkeys(
            ("warn", "error", "critical"), partial(print, f"[{self._name}]", file=sys.stderr)
        )
        levels |= dict.fromkeys(("trace", "debug", "info"), str)
        node = SimpleNamespace(inputs=self.inputs, outputs=self.outputs, io={**self.inputs, **self.outputs}, **levels)
        classes = {name: each for name, each in vars(dai).items() if isinstance(each, type)}
        text = "if 1:\n" + self._text if self._text.lstrip("\n").startswith((" ", "\t")) else self._text
        try:
            own = {"node": node, "__name__": "__main__", "__builtins__": vars(builtins) | {"__import__": _import}}
            exec(compile(text, self._name, "exec"), classes | own)
        except dai.MessageQueue.QueueException:
            raise
        except Exception as error:
            traceback.print_exc()
            refuse(
                "script-failed",
                f"the Script '{self._name}' failed: {type(error).__name__}: {error}",
                "correct its text",
            )

"""What every stand-in for a node has."""

import contextlib
from typing import Any, ClassVar

import depthai as dai
from simulated_worker import no_stand_in


class StandIn:
    """A setter of the real class that it lacks only tunes the hardware, and does nothing. Other members are refused."""

    stands_for: ClassVar[type]
    changes_results: ClassVar[tuple[str, ...]] = ()  # setters that are refused too

    def __getattr__(self, name: str) -> Any:
        if not hasattr(self.stands_for, name) or name.startswith("_"):
            raise AttributeError(f"'{self.stands_for.__name__}' object has no attribute '{name}'")
        if not name.startswith("set") or name in self.changes_results:
            no_stand_in(f"{self.stands_for.__name__}.{name}")
        return lambda *arguments, **keywords: self


class Running(dai.node.ThreadedHostNode):
    """The thread of a stand-in. An exception that left `run` would abort the process."""

    work: Any = None

    def run(self) -> None:
        with contextlib.suppress(dai.MessageQueue.QueueException):
            if self.work:
                self.work()


class Ports(dict[str, Any]):
    """Made when they are first named."""

    def __init__(self, make: Any) -> None:
        self._make = make

    def __missing__(self, name: str) -> Any:
        return self.setdefault(name, self._make(name))

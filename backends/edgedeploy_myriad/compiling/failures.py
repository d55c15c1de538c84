"""Turns a failure of the Myriad toolchain into its cause and the user's node."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Mapping

from edgedeploy.graph import Builder, Graph, Node
from edgedeploy.support.errors import ModelError
from edgedeploy.support.workers import WorkerFailure

SEARCH_SECONDS = 120  # for finding a node that the compiler does not name
TRIAL_SECONDS = 15  # a part of the graph that takes longer counts as hung
_NOISE = re.compile(r"\x1b\[[\d;]*m|\[ ?[A-Z_]+ ?\]|(?:at )?\S+\.[ch]pp:\d+:?")
_MEMORY = re.compile(r"allocat|memory", re.IGNORECASE)


class Differs(Exception):
    """A part of the graph runs, and gives the wrong results."""


def cause_of(message: str) -> str:
    """The compiler's message on one line, without its status codes and the paths of its own source."""
    return " ".join(_NOISE.sub(" ", message).split())[:500]


def origin_in(text: str, origins: Mapping[str, str]) -> str | None:
    """The user's node behind a layer that `text` names. The compiler adds suffixes to the names of model.onnx."""
    quoted = re.findall(r"[\"']([^\"']+)[\"']|\b(?:[Ss]tage|node|[Ll]ayer)(?: node| with name)? ([^\s\"']+)", text)
    for name in (*(a or b for a, b in quoted), *text.split(",")):
        while name:
            if name in origins:
                return origins[name]
            name = re.sub(r"[@/:.]?[^@/:.]*$", "", name, count=1)
    return None


def prefix(graph: Graph, count: int) -> Graph:
    """The first `count` nodes, with an output for each result that none of them reads."""
    nodes = graph.nodes[:count]
    read = {value for node in nodes for value in node.inputs}
    ends = [value for node in nodes for value in node.outputs if value not in read and graph.is_used(value)]
    ends = list({value.node: value for value in reversed(ends)}.values())[::-1]  # a layer can make only one port
    inputs = {name: value for name, value in graph.inputs.items() if value in read}
    with Builder().at("part") as op:
        return Graph(
            inputs, {f"part:{index}": op.reshape(value, value.dims or (1,)) for index, value in enumerate(ends)}
        )


def find_culprit(graph: Graph, attempt: Callable[[Graph, float], object], deadline: float) -> Node | None:
    """The first node at which `attempt(part of the graph, seconds)` fails, if there is time to find it."""
    good, bad, end = 0, len(graph.nodes), time.monotonic() + SEARCH_SECONDS
    timed_out = False
    while bad - good > 1:
        if time.monotonic() > end:
            return None
        middle = (good + bad) // 2
        try:
            attempt(prefix(graph, middle), min(deadline, TRIAL_SECONDS))
            good = middle
        except WorkerFailure as failure:
            bad, timed_out = middle, failure.kind == "timeout"
        except Differs:
            bad, timed_out = middle, False
    # A deadline that not even one node meets says nothing about that node.
    return None if not bad or (timed_out and not good) else graph.nodes[good]


def explain(failure: WorkerFailure, node: str | None) -> ModelError:
    where = f" at node '{node}'" if node else ""
    cause = cause_of(failure.cause)
    cut = "end the model before that node with the recipe's `outputs`, or replace it with a rule of your own"
    if failure.kind == "timeout":
        message = f"the Myriad compiler was stopped{where}: {cause}"
        hint = f"raise the recipe's compile_timeout{f', or {cut}' if node else ''}"
        return ModelError("compile-timeout", message, hint, log=failure.log)
    hint = cut if node else "the log has the compiler's own output"
    if _MEMORY.search(cause):
        hint = "the model is too large for the device's memory: use a smaller input or batch, or more shaves"
    verb = "crashed" if failure.kind == "crashed" else "failed"
    return ModelError("compile-failed", f"the Myriad compiler {verb}{where}: {cause}", hint, log=failure.log)

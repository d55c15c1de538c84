"""Turns what TensorRT printed into an error in the user's names."""

from __future__ import annotations

import re
from collections.abc import Mapping

# TensorRT wraps the cause in codes, source locations and a dump of the node.
_NOISE = re.compile(
    r"^\[TensorRT\] |^\d+: |\[\w+\.\w+::\w+::\d+\] |\w+::\w+: |Error Code \d+: | ?In \w+ at \S+:\d+"
    r"|^In node -?\d+ .*?\(\w+\): |\w+\.cpp:\d+: "
)
# TensorRT-RTX reports the absent driver in every build, and the parser's verdict comes before its reason.
_BESIDE_THE_POINT = re.compile(r"cudaError 35|Invalid Node - |^$|^While parsing|^--- |^Node name|^ERROR: |^\[\d+\] ")
_LONGEST = 400


def cause_of(text: str) -> str:
    lines = [" ".join(_NOISE.sub("", line).split()) for line in text.splitlines()]
    telling = [line for line in lines if not _BESIDE_THE_POINT.search(line)]
    cause, *rest = [*filter(None, telling or lines)] or ["it gave no reason"]
    while rest and cause.count("(") > cause.count(")"):  # one message on several lines
        cause = f"{cause} {rest.pop(0)}"
    return cause if len(cause) <= _LONGEST else f"{cause[:_LONGEST]}..."


def node_in(text: str, origins: Mapping[str, str]) -> str | None:
    """The user's name for the first node that the text mentions."""
    for word in re.findall(r"[\w/.-]+", text):
        # A fused group is shown as first...last. Names of model.onnx's nodes hold a slash, unlike words of prose.
        for name in word.split("..."):
            if "/" in name and (origin := origins.get(name) or origins.get(name.rstrip("."))):
                return origin
    return None

"""Target-agnostic equivalences, a file per family. Each file here is loaded; nothing lists them."""

from edgedeploy.graph import Builder, Decline, Node, Value
from edgedeploy.rules.registry import rule

__all__ = ["Builder", "Decline", "Node", "Value", "rule"]

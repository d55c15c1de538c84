"""What a file of rules of your own imports. The built-in rules are in `passes/rules/`."""

from edgedeploy.graph import Builder, Decline, Node, Value
from edgedeploy.passes.rules.registry import rule

__all__ = ["Builder", "Decline", "Node", "Value", "rule"]

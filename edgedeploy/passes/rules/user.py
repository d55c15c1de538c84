"""Rules from the user's own files."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from edgedeploy.custom.definition import place, placed
from edgedeploy.graph import Builder, Decline, Node, Result, Value
from edgedeploy.passes.rules.registry import Rule, rules_in
from edgedeploy.support.errors import EdgeDeployError, ModelError, UsageError


def _guarded(path: Path, rule: Rule) -> Rule:
    def apply(op: Builder, node: Node) -> Result:
        try:
            with placed(path):
                result = rule.apply(op, node)
        except (Decline, EdgeDeployError):
            raise
        except Exception as error:
            message = f"{place(path, error)}: the rule {rule.name} failed on {node.label}: {error!r}"
            raise ModelError(
                "broken-rule", message, "fix the rule, or raise Decline where it does not apply"
            ) from error
        if not isinstance(result, (Value, list, tuple)):
            raise ModelError("broken-rule", f"{path}: the rule {rule.name} returned {result!r}", "return its output")
        return result

    return replace(rule, apply=apply)


def load_rules(files: Sequence[Path]) -> list[Rule]:
    rules = []
    for path in files:
        namespace: dict[str, object] = {"__name__": f"edgedeploy_rules_{path.stem}", "__file__": str(path)}
        try:
            exec(
                compile(path.read_bytes(), str(path), "exec"), namespace
            )  # not imported: stale bytecode would hide an edit
        except Exception as error:
            message = f"{place(path, error)}: {type(error).__name__}: {error}"
            raise UsageError("bad-rule-file", message, "fix the file, or remove it from `rules:`") from error
        found = rules_in(namespace)
        if not found:
            raise UsageError(
                "bad-rule-file", f"{path} defines no rule", "decorate a function with edgedeploy.rules.rule"
            )
        rules += [_guarded(path, rule) for rule in found]
    return rules

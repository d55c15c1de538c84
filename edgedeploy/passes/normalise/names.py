"""Between the source's tensor names and the recipe's."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from edgedeploy.support.errors import UsageError, did_you_mean


def match(name: str, known: Collection[str]) -> str | None:
    """TensorFlow users write `x` and `x:0` for one tensor."""
    return next((each for each in (name, f"{name}:0", name.removesuffix(":0")) if each in known), None)


def find(name: str, known: Collection[str], what: str, where: str) -> str:
    found = match(name, known)
    if found is None:
        raise UsageError(
            "unknown-name", f"{where} names '{name}', but the model has no such {what}", did_you_mean(name, list(known))
        )
    return found


def source_name(name: str, rename: Mapping[str, str]) -> str:
    return next((old for old, new in rename.items() if new == name), name)


def renamed(ports: Collection[str], rename: Mapping[str, str]) -> dict[str, str]:
    """The source's name of each input and output -> its name in the build."""
    names = {name: name for name in ports} | {
        find(old, ports, "input or output", "`rename`"): new for old, new in rename.items()
    }
    taken = list(names.values())
    if twice := next((name for name in taken if taken.count(name) > 1), None):
        raise UsageError("duplicate-name", f"after `rename`, two tensors are called '{twice}'", "choose another name")
    return names

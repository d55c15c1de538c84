"""Luxonis OAK cameras with a Myriad X (RVC2)."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any

from edgedeploy.target import Family, Profile

if TYPE_CHECKING:
    from edgedeploy.backend import Finding

__all__ = ["family"]

_ON_USB = ("OAK-1", "OAK-1 Lite", "OAK-D", "OAK-D Lite", "OAK-D S2", "OAK-D Pro")
_ON_POE = ("OAK-1 PoE", "OAK-D PoE", "OAK-D S2 PoE", "OAK-D Pro PoE")


def _profile(model: str, link: str) -> Profile:
    return Profile(model.lower().replace(" ", "-"), "myriad", f"Luxonis {model}, {link}")


def _lazy(module: str, name: str) -> Callable[..., Any]:
    return lambda *arguments: getattr(import_module(f"{__name__}.{module}"), name)(*arguments)


def _doctor() -> list[Finding]:
    from edgedeploy_myriad.udev import check_udev
    from edgedeploy_oak.sdk import diagnose

    return [diagnose(), *check_udev("udev rules for OAK")]


family = Family(
    profiles=[
        Profile("oak", "myriad", "any Luxonis OAK with a Myriad X (RVC2)"),
        *(_profile(model, "on USB") for model in _ON_USB),
        *(_profile(model, "which can also run standalone") for model in _ON_POE),
    ],
    driver=_lazy("driver", "OakDriver"),
    packagers={
        "nn-archive": _lazy("archive", "write_archive"),
        "superblob": _lazy("superblob", "write_superblob"),
        "dap": _lazy("application", "write_application"),
    },
    doctor=_doctor,
)

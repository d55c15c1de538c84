"""Whether Linux lets this user open a Myriad X on USB."""

from __future__ import annotations

import contextlib
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from edgedeploy.contracts.finding import Finding

RULE_FOLDERS = tuple(Path(root, "udev/rules.d") for root in ("/etc", "/run", "/usr/lib", "/lib"))
_PRODUCTS = ("2485", "f63b")  # before and after the firmware boots
_COMMAND = (
    """echo 'SUBSYSTEM=="usb", ATTRS{idVendor}=="03e7", MODE="0666"' | sudo tee """
    "/etc/udev/rules.d/80-movidius.rules && sudo udevadm control --reload-rules && sudo udevadm trigger"
)
SETUP = f"On Linux, let users open the device, once:\n\n    {_COMMAND}"  # for a README


def check_udev(subject: str, folders: Sequence[Path] = RULE_FOLDERS) -> list[Finding]:
    """Reads the rule files. It opens no device."""
    if sys.platform != "linux":
        return []
    covered: dict[str, Path] = {}
    for path in (path for folder in folders for path in sorted(folder.glob("*.rules"))):
        with contextlib.suppress(OSError):
            for rule in path.read_text(errors="replace").replace("\\\n", "").lower().splitlines():
                covered |= dict.fromkeys(_products(rule), path)
    missing = [product for product in _PRODUCTS if product not in covered]
    if not missing:
        return [Finding(subject, True, f"{covered[_PRODUCTS[0]]} gives access to USB vendor 03e7")]
    if os.geteuid() == 0:
        return [Finding(subject, True, "root needs no rule; other users need one for USB vendor 03e7")]
    return [
        Finding(
            subject, False, f"no rule gives access to USB device 03e7:{' or 03e7:'.join(missing)}", f"run: {_COMMAND}"
        )
    ]


def _products(rule: str) -> list[str]:
    """The product ids that a rule opens to users."""
    grants = re.search(r'mode:?="0?666"|group:?=|owner:?=|uaccess', rule.replace(" ", ""))
    if rule.lstrip().startswith("#") or not grants or not re.search(r'idvendor}\s*==\s*"[^"]*03e7', rule):
        return []
    named = re.search(r'idproduct}\s*==\s*"([^"]*)"', rule)
    return [product for product in _PRODUCTS if named is None or product in named[1] or named[1] == "*"]

"""`local` and `ssh://user@host`, and the command that starts Python there."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import sys
from urllib.parse import unquote

from edgedeploy.support.errors import MissingError, UsageError

FORMS = "ssh://user@host or local"
CONNECT_SECONDS = 8
_SSH = re.compile(
    r"ssh://(?:(?P<user>\w[\w.@\\-]*)@)?(?:(?P<host>\w[\w.-]*)|\[(?P<ipv6>[0-9a-fA-F:][\w:.%]*)\])"
    r"(?::(?P<port>\d{1,5}))?/?(?:\?python=(?P<python>.+))?",
    re.ASCII,
)
# All else, such as keys, jump hosts and the checking of host keys, is left to the user's own configuration.
_OPTIONS = (
    f"ConnectTimeout={CONNECT_SECONDS}",
    "ServerAliveInterval=5",
    "ServerAliveCountMax=6",
    "RemoteCommand=none",
    "ClearAllForwardings=yes",
)


def claims(address: str) -> bool:
    return address == "local" or address.startswith("ssh://")


def python_command(address: str, code: str, *, interactive: bool) -> list[str]:
    """Unless `interactive`, ssh fails where it would ask for a password or about a new host key."""
    if address == "local":
        return [sys.executable, "-c", code]
    parts = _SSH.fullmatch(address)
    if parts is None or not 0 < int(parts["port"] or 22) < 65536:
        hint = "use ssh://[user@]host[:port], and add ?python=PATH if TensorRT is not in the python3 there"
        raise UsageError("bad-address", f"'{address}' is not a device's address", hint)
    try:
        ssh = shlex.split(os.environ.get("EDGEDEPLOY_SSH", "")) or ["ssh"]
    except ValueError as error:
        raise UsageError("bad-setting", f"EDGEDEPLOY_SSH is not a command: {error}", "correct or unset it") from None
    if shutil.which(ssh[0]) is None:
        raise MissingError(
            "missing-tool", f"{address} needs {ssh[0]}, which is not installed", "install OpenSSH's client"
        )
    options = [*_OPTIONS, *([] if interactive else ["BatchMode=yes"])]
    command = [*ssh, "-T", *(word for option in options for word in ("-o", option))]
    command += ["-l", parts["user"]] if parts["user"] else []
    command += ["-p", parts["port"]] if parts["port"] else []
    # The remote shell starts in the home folder, and would not expand a quoted ~.
    python = re.sub(r"^~/", "./", unquote(parts["python"] or "python3"))
    return [*command, "--", parts["host"] or parts["ipv6"], shlex.join([python, "-c", code])]

"""Refuses a decompression bomb from its members' headers alone."""

from __future__ import annotations

import contextlib
import itertools
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from edgedeploy.support.errors import UsageError

MOST_BYTES = 16 << 30
MOST_MEMBERS = 10_000
MOST_RATIO = 100  # weights hardly compress, and even pruned ones stay far below this
_ANY_RATIO_BYTES = 256 << 20  # this much unpacks in a moment
_MOST_HEADER_BYTES = 16 << 20  # of long names and attributes, which tarfile keeps in memory
_HEADERS = (
    tarfile.XHDTYPE,
    tarfile.XGLTYPE,
    tarfile.SOLARIS_XHDTYPE,
    tarfile.GNUTYPE_LONGNAME,
    tarfile.GNUTYPE_LONGLINK,
)


def _too_large(name: str, cause: str) -> UsageError:
    return UsageError("archive-too-large", f"{name} {cause}", "unpack it yourself, and give the model inside")


def require_modest(path: Path, name: str, members: int, size: int) -> None:
    """`size` is that of the members, unpacked."""
    if members > MOST_MEMBERS:
        raise _too_large(name, f"holds more than {MOST_MEMBERS:,} files")
    if size > MOST_BYTES:
        raise _too_large(name, f"would unpack to more than {MOST_BYTES >> 30} GiB")
    if size > max(_ANY_RATIO_BYTES, MOST_RATIO * path.stat().st_size):
        raise _too_large(name, f"would unpack to more than {MOST_RATIO} times its size")


@contextlib.contextmanager
def open_tar(path: Path, name: str) -> Iterator[tarfile.TarFile]:
    """A tar has no index: to reach a member, all before it are unpacked. So each is checked as it is met."""
    count, header_bytes = itertools.count(1), 0

    class Checked(tarfile.TarInfo):
        def _proc_member(self, archive: tarfile.TarFile) -> Any:  # tarfile's hook for subclasses
            nonlocal header_bytes
            if self.type in _HEADERS and (header_bytes := header_bytes + abs(self.size)) > _MOST_HEADER_BYTES:
                raise _too_large(name, f"has more than {_MOST_HEADER_BYTES >> 20} MiB of headers")
            member = super()._proc_member(archive)  # type: ignore[misc]
            require_modest(path, name, next(count) if self.type not in _HEADERS else 0, archive.offset)
            return member

    with tarfile.open(path, tarinfo=Checked) as archive:
        yield archive

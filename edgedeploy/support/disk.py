"""Errors of the file system, as errors that say what to do."""

from __future__ import annotations

import contextlib
import errno
from collections.abc import Iterator

from edgedeploy.support.errors import MissingError, UsageError


@contextlib.contextmanager
def disk_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        # shutil.copytree gathers its errors as text
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) or f"[Errno {errno.ENOSPC}]" in str(error):
            where = f" while writing {error.filename}" if error.filename else ""
            hint = "free some space (`edgedeploy cache clean` helps), or move --out or EDGEDEPLOY_CACHE"
            raise MissingError("disk-full", f"the disk is full{where}; earlier builds are unchanged", hint) from error
        if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR, errno.ENAMETOOLONG):
            hint = "check the path and its permissions; EDGEDEPLOY_CACHE moves the cache"
            raise UsageError("no-access", f"{error.filename}: {error.strerror}", hint) from error
        raise

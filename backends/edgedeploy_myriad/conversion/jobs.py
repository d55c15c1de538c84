"""Runs the server's jobs: a few at a time, each in a clean folder and a process of its own."""

from __future__ import annotations

import asyncio
import contextlib
import json
import os
import shutil
import signal
import sys
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

from edgedeploy.support.paths import environments_root
from edgedeploy.support.scratch import scratch, sweep
from edgedeploy_myriad.conversion.config import ZOO

_INHERITED = ("PATH", "LANG", "LC_ALL", "PYTHONPATH", "LD_LIBRARY_PATH", ZOO)  # so that a job knows no secret
LINGERING_SECONDS = 5  # for which a killed job's workers may still write


def clear_abandoned_jobs() -> None:
    """Those of a server that was killed. A running server's folders are locked, and stay."""
    sweep(Path(tempfile.gettempdir()))


@contextlib.asynccontextmanager
async def job_folder() -> AsyncIterator[Path]:
    with scratch(Path(tempfile.gettempdir())) as folder:
        try:
            yield folder
        finally:
            for _ in range(10 * LINGERING_SECONDS):
                shutil.rmtree(folder, ignore_errors=True)
                if not folder.exists():
                    break
                await asyncio.sleep(0.1)


async def run_job(folder: Path) -> dict[str, Any] | None:
    """Its answer, or None if its process died. Once cancelled, it leaves no process."""
    (folder / "tmp").mkdir()
    env = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    env |= {"HOME": str(folder), "TMPDIR": str(folder / "tmp"), "EDGEDEPLOY_CACHE": str(folder / "cache")}
    env |= {"EDGEDEPLOY_ENVS": str(environments_root()), "OPENBLAS_NUM_THREADS": "1"}
    # It ends when its input closes, as it does however the server ends. Its workers end with it in the same way.
    command = [sys.executable, "-P", "-m", f"{__package__}.job_main", str(folder)]
    process = await asyncio.create_subprocess_exec(
        *command, stdin=asyncio.subprocess.PIPE, cwd=folder, env=env, start_new_session=True
    )
    try:
        await process.wait()
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        await process.wait()
        if process.returncode:
            await asyncio.sleep(0.2)  # for its workers to follow
    with contextlib.suppress(OSError, ValueError):
        return json.loads((folder / "answer.json").read_text())
    return None

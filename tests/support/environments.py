"""Pythons with other packages than ours. Each is made once, and kept."""

import shutil
import subprocess

from filelock import FileLock

from edgedeploy.support.paths import environments_root
from tests.support.nvidia import needs


def conda_environment(name, from_conda, *from_pip):
    """Its folder. Each of `from_pip` is the arguments of one `pip install`."""
    folder = environments_root() / f"tests-{name}"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not (folder / "ready").exists():
            shutil.rmtree(folder, ignore_errors=True)
            create = [needs(shutil.which("micromamba"), "micromamba"), "create", "--yes", "--quiet", "--prefix", folder]
            subprocess.run([*create, "--channel", "conda-forge", *from_conda, "pip"], check=True)
            for packages in from_pip:
                subprocess.run([folder / "bin/python", "-m", "pip", "install", "--quiet", *packages], check=True)
            (folder / "ready").touch()
    return folder

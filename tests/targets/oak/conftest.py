import json
import sys
from pathlib import Path

import numpy as np
import pytest

from edgedeploy.support.workers import Worker
from edgedeploy_oak import sdk
from tests.support import blobs

FAKE = Path(blobs.__file__).with_name("oak_worker.py")
POE = ["18443010", "192.0.2.7", "MYRIAD_X", "BOOTLOADER"]


@pytest.fixture(scope="session")
def arithmetic(tmp_path_factory):
    return blobs.arithmetic(tmp_path_factory.mktemp("arithmetic"))


@pytest.fixture(scope="session")
def vision(tmp_path_factory):
    return blobs.grids(tmp_path_factory.mktemp("vision"), 7, {blobs.ODD_NAME: 16})


@pytest.fixture
def scene(tmp_path, monkeypatch):
    """Sets a fake camera up, and returns a function that lists what it logged under a key."""

    def worker(script, python):
        env = {"OAK_SCENE": str(tmp_path / "scene"), "OAK_WORKER": str(script), **sdk._settings()}
        return Worker("depthai", FAKE, python, tuple(env.items()))

    def logged(key):
        entries = map(json.loads, (tmp_path / "log").read_text().splitlines())
        return [entry for entry in entries if key in entry]

    def set_up(major=2, answers=None, cameras=(POE,), **behaviour):
        (tmp_path / "scene").write_text(json.dumps({"cameras": cameras, **behaviour}))
        (tmp_path / "log").write_text("")
        np.savez(tmp_path / "answers.npz", **answers or {})
        own = sdk.DEPTHAI_2.ensure() if major == 2 else Path(sys.executable)
        monkeypatch.setattr(sdk, "installed", lambda script: worker(script, own))
        monkeypatch.setattr(sdk, "pinned", lambda script: worker(script, sdk.DEPTHAI_2.ensure()))
        return logged

    return set_up

import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from edgedeploy.support.paths import environments_root

SHARED = Path(__file__).resolve().parents[2] / "shared"

os.environ.update(ORT_DISABLE_TELEMETRY="1", DEPTHAI_TELEMETRY="0")  # for the tests that import those themselves
settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=25, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    """Tests start with an empty cache, and share the pinned environments, which take a while to install."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("EDGEDEPLOY_ENVS", str(environments_root()))
        patch.setenv("EDGEDEPLOY_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("the shared material (../shared) is absent")
    return SHARED

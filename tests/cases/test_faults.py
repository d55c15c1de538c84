import os
import subprocess
import sys

import pytest

from tests.support.pytorch import with_pytorch


@pytest.mark.parametrize("group", ["defaults", "recognition", "files", "packages"])
def test_every_known_fault_is_gone(shared, group):
    command = [sys.executable, shared / "tools/check_faults.py", shared / "faults" / group]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"TORCH_PYTHON": with_pytorch()})
    assert (done.returncode, "skipped" in done.stdout) == (0, False), done.stdout + done.stderr

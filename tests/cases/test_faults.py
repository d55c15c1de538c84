import os
import subprocess
import sys

import pytest

from tests.support.processes import with_the_usual_allocator
from tests.support.pytorch import with_pytorch


@pytest.mark.parametrize("group", ["defaults", "recognition", "files", "packages"])
def test_every_known_fault_is_gone(shared, group):
    command = [sys.executable, shared / "tools/check_faults.py", shared / "faults" / group]
    env = with_the_usual_allocator() if group == "files" else os.environ  # some of those measure memory
    done = subprocess.run(command, capture_output=True, text=True, env=env | {"TORCH_PYTHON": with_pytorch()})
    assert (done.returncode, "skipped" in done.stdout) == (0, False), done.stdout + done.stderr

import subprocess
import sys

import pytest


@pytest.mark.parametrize("target", ["oak-d", "jetson-orin"])
def test_each_family_gives_the_results_of_its_own_code(shared, target):
    command = [sys.executable, shared / "tools/check_results.py", shared / "results/families", "--target", target]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, "17 of 17" in done.stdout) == (0, True), done.stdout + done.stderr

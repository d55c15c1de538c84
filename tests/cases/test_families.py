import subprocess
import sys

import pytest


@pytest.mark.parametrize("target", ["oak-d", "jetson-orin"])
@pytest.mark.parametrize(("cases", "count"), [("families", 17), ("pipelines", 3)])
def test_each_case_gives_the_results_of_its_models_own_code(shared, cases, count, target):
    for via in ("predict", "simulate"):  # the second takes its builds from the cache
        command = [sys.executable, shared / "tools/check_results.py", shared / "results" / cases, "--target", target]
        done = subprocess.run([*command, "--via", via], capture_output=True, text=True)
        assert (done.returncode, f"{count} of {count}" in done.stdout) == (0, True), done.stdout + done.stderr

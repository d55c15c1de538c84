import subprocess
import sys


def test_no_default_gives_a_wrong_result_or_loses_or_leaks_a_file(shared):
    command = [sys.executable, shared / "tools/check_faults.py", shared / "faults/defaults"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr

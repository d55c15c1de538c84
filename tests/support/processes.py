import os
import subprocess
import sys
import time
from pathlib import Path


def wait_for(condition, seconds=60):
    end = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < end, "it did not happen in time"
        time.sleep(0.01)
    return result


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def descendants(pid):
    found = []
    for path in Path(f"/proc/{pid}/task").glob("*/children"):
        try:
            found += [int(child) for child in path.read_text().split()]
        except OSError:
            continue
    return [*found, *(each for child in found for each in descendants(child))]


def with_the_usual_allocator():
    """The variables for a process whose memory is measured or limited. `make test` tunes malloc for speed."""
    return {name: value for name, value in os.environ.items() if name != "GLIBC_TUNABLES"}


def peak_memory(*words, cwd=None):
    """Of an edgedeploy command. Linux starts a child's peak at its parent's, so a small process is the parent."""
    parent = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    command = [sys.executable, "-c", parent, sys.executable, "-m", "edgedeploy", *words]
    return int(subprocess.check_output(command, cwd=cwd, env=with_the_usual_allocator()))

import subprocess
import sys
from pathlib import Path

import pytest

from edgedeploy.support.workers import Worker, WorkerFailure
from tests.support.processes import is_running, wait_for

SCRIPT = Path(__file__).parents[1] / "support" / "probe_worker.py"
PROBE = Worker("probe", SCRIPT)


def test_a_worker_is_reused_and_its_printing_does_not_disturb_the_replies():
    events = []
    first = PROBE.call("echo", deadline=60, value="ü $(x)", on_progress=events.append)
    assert (first[0], events) == ("ü $(x)", ["half way"])
    assert PROBE.call("echo", deadline=60, value=1)[1] == first[1]


def test_an_exception_comes_back_with_the_tools_output_saved():
    with pytest.raises(WorkerFailure, match="probe failed: no such layer") as raised:
        PROBE.call("fail", deadline=60)
    assert "what the tool said" in raised.value.log.read_text()


def test_a_crash_is_reported_and_the_next_call_works():
    with pytest.raises(WorkerFailure, match=r"crashed.*signal 6"):
        PROBE.call("abort", deadline=60)
    assert PROBE.call("echo", deadline=60, value=2)[0] == 2


def test_a_deadline_stops_the_worker_and_its_children(tmp_path):
    PROBE.call("echo", deadline=60, value=0)
    with pytest.raises(WorkerFailure, match="no answer after 2 s"):
        PROBE.call("hang", deadline=2, pids=tmp_path / "pids")
    wait_for(lambda: not any(map(is_running, (tmp_path / "pids").read_text().split())), 10)


def test_killing_the_parent_leaves_no_process(tmp_path):
    call = "Worker('probe', sys.argv[1]).call('hang', deadline=60, pids=sys.argv[2])"
    code = f"import sys; from edgedeploy.support.workers import Worker; {call}"
    with subprocess.Popen([sys.executable, "-c", code, SCRIPT, tmp_path / "pids"]) as parent:
        wait_for((tmp_path / "pids").exists)
        parent.kill()
    wait_for(lambda: not any(map(is_running, (tmp_path / "pids").read_text().split())), 10)

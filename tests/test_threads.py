"""Work in parallel keeps the order of `map`, and long work tells how far it is."""

import itertools
import subprocess
import sys

import pytest

from edgedeploy.support import progress
from edgedeploy.support.threads import THREADS, in_parallel


def test_results_and_errors_come_in_order_and_few_items_are_read_ahead():
    def items():
        yield from range(5)
        raise OSError

    seen, endless = [], itertools.count()
    with pytest.raises(OSError):
        seen.extend(in_parallel(str, items()))
    assert seen == list("01234")
    with pytest.raises(ZeroDivisionError):
        seen.extend(in_parallel(lambda each: 6 // (3 - each), endless))
    assert (seen[5:], next(endless) <= 4 + THREADS) == ([2, 3, 6], True)


@pytest.mark.parametrize("leaving", ["next(results)", "next(results); results.close()", "list(results)"])
def test_python_ends_only_after_the_work_that_has_begun(leaving):
    """Or it cuts the thread off inside ONNX Runtime, which aborts the process."""
    program = f"""
import threading, time
from edgedeploy.support import threads
threads.THREADS, has_begun = 3, threading.Event()
def work(number):
    if number == 2:
        has_begun.set(), time.sleep(0.3), print("ended")
    return has_begun.wait() / (1 - number)
results = threads.in_parallel(work, range(3))
{leaving}
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "ended\n"


def test_a_long_run_tells_its_count_and_a_short_one_nothing(monkeypatch):
    said = []
    monkeypatch.setattr(progress, "progress", said.append)
    assert (list(progress.counted("ab", "frames", 2)), said) == (["a", "b"], [])
    monkeypatch.setattr(progress, "time", type("Clock", (), {"monotonic": itertools.count(0, 60).__next__}))
    list(progress.counted("abc", "frames", 2))
    assert said[::2] == ["  1 of 2 frames, about 0:01:00 left", "  3 frames, 0.0167 a second"]

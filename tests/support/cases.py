"""Runs the shared case checker, and the standard's operator cases."""

import subprocess
import sys

from tools.operator_cases import run_cases


def check_cases(shared, cases, target, *flags):
    command = [sys.executable, shared / "tools" / "check_cases.py", cases, "--target", target, *map(str, flags)]
    done = subprocess.run(command, capture_output=True, text=True)
    print(done.stdout)
    assert done.returncode == 0, done.stdout + done.stderr[-2000:]
    assert " 0 cases" not in done.stdout
    return {line.split()[1]: line.split()[0] for line in done.stdout.splitlines()[:-1]}


def operator_cases_off_the_device(target):
    verdicts = {name: verdict for name, verdict, _ in run_cases(target)}
    assert len(verdicts) == 824
    return {name: verdict for name, verdict in verdicts.items() if verdict != "device"}

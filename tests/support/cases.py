"""Runs the shared case checker."""

import subprocess
import sys


def check_cases(shared, cases, target, *flags):
    command = [sys.executable, shared / "tools" / "check_cases.py", cases, "--target", target, *map(str, flags)]
    done = subprocess.run(command, capture_output=True, text=True)
    print(done.stdout)
    assert done.returncode == 0, done.stdout + done.stderr[-2000:]
    return {line.split()[1]: line.split()[0] for line in done.stdout.splitlines()[:-1]}


def operator_cases(shared, folder):
    subprocess.run([sys.executable, shared / "tools" / "make_operator_cases.py", folder], check=True)
    return folder

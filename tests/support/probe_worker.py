import os
import subprocess
import sys
import time


def echo(value, progress):
    print("noise on stdout")
    progress("half way")
    return [value, os.getpid()]


def fail():
    print("what the tool said")
    raise ValueError("no such layer")


def abort():
    os.abort()


def hang(pids):
    child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"])
    with open(pids + ".part", "w") as file:
        file.write(f"{os.getpid()} {child.pid}")
    os.rename(pids + ".part", pids)
    time.sleep(60)

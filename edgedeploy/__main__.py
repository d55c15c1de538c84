"""The program. It imports nothing until it can answer Ctrl-C."""

import atexit
import os
import signal
import sys

_SIGNALS = signal.SIGINT, signal.SIGTERM


def _leave_interrupted() -> None:
    """Cleans up, but skips Python's own end. That waits for some threads, and aborts if another is in C++ code."""
    try:
        print("interrupted; earlier builds are unchanged", file=sys.stderr)
        atexit._run_exitfuncs()
        sys.stdout.flush()
    finally:
        os._exit(128 + signal.SIGINT)


def main() -> None:
    stopped = False

    def stop(number: int, frame: object) -> None:
        nonlocal stopped
        stopped = True
        raise KeyboardInterrupt

    for number in _SIGNALS:
        signal.signal(number, stop)
    try:
        from edgedeploy import cli

        cli.main(interrupted=lambda: stopped)
    except BaseException:  # a library that is interrupted while it loads raises what it likes
        if not stopped:
            raise
        for number in _SIGNALS:
            signal.signal(number, signal.SIG_IGN)
    else:
        return
    _leave_interrupted()  # once the traceback has let go of its generators, which then close what they hold


if __name__ == "__main__":
    main()

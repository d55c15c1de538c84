"""The program. It imports nothing until it can answer Ctrl-C."""

import signal
import sys


def main() -> None:
    stopped = False

    def stop(number: int, frame: object) -> None:
        nonlocal stopped
        stopped = True
        raise KeyboardInterrupt

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop)
    try:
        from edgedeploy import cli

        cli.main(interrupted=lambda: stopped)
    except BaseException:  # a library that is interrupted while it loads raises what it likes
        if not stopped:
            raise
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        print("interrupted; earlier builds are unchanged", file=sys.stderr)
        sys.exit(128 + signal.SIGINT)


if __name__ == "__main__":
    main()

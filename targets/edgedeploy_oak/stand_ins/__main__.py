"""python __main__.py APPLICATION.py [ARGUMENT...]"""

import importlib
import os
import runpy
import sys
import traceback
from pathlib import Path


def main() -> int:
    os.environ.update(DEPTHAI_TELEMETRY="0", DEPTHAI_DISABLE_CRASHDUMP_COLLECTION="1")
    os.environ.setdefault("DEPTHAI_LEVEL", "error")
    # depthai logs to the standard output, which is to be the application's alone.
    sys.stdout = os.fdopen(os.dup(1), "w", encoding=sys.stdout.encoding, errors=sys.stdout.errors)
    os.dup2(2, 1)
    sys.path[0] = str(Path(__file__).parents[1])
    patches = importlib.import_module("stand_ins.patches")
    del sys.argv[0]
    sys.path[0] = str(Path(sys.argv[0]).resolve().parent)
    patches.install()
    try:
        runpy.run_path(sys.argv[0], run_name="__main__")
    except SystemExit as end:
        if isinstance(end.code, int) and end.code:
            return end.code
        if end.code:
            print(end.code, file=sys.stderr)
            return 1
    except KeyboardInterrupt:
        return 130
    except Exception:
        traceback.print_exc()
        return 1
    patches.finish()
    return 0


if __name__ == "__main__":
    status = main()
    try:
        sys.stdout.flush()
    finally:
        os._exit(status)  # a pipeline that the application left running would keep the process alive

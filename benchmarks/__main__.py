import argparse
import compileall
import os
import tempfile
from pathlib import Path

from benchmarks import models, scaling, speed
from edgedeploy.support.paths import environments_root

ROOT = Path(__file__).parents[1]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("--only", choices=["speed", "scaling"])
    parser.add_argument("--runs", type=int, default=5, help="each figure is the median of this many")
    parser.add_argument("recipes", nargs="*", type=Path, help="to time in place of the built-in models")
    parser.add_argument("--scaling-target", default="jetson-orin", help="the default runs no vendor compiler")
    arguments = parser.parse_args()

    for folder in ("edgedeploy", "backends", "targets"):  # the stock tools are installed with their bytecode too
        compileall.compile_dir(ROOT / folder, quiet=1)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["EDGEDEPLOY_ENVS"] = str(environments_root())
        os.environ["EDGEDEPLOY_CACHE"] = str(Path(scratch, "cache"))
        if arguments.only != "scaling":
            speed.report(arguments.recipes or models.make_models(Path(scratch)), Path(scratch), arguments.runs)
        if arguments.only != "speed":
            scaling.report(Path(scratch), arguments.scaling_target, min(arguments.runs, 3))


main()

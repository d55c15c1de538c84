import argparse
import compileall
import os
import tempfile
from pathlib import Path

from benchmarks import blobs, models, scaling, speed, waiting
from edgedeploy.support.paths import environments_root

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared"  # the trained models and photos that the repository lacks


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("--only", choices=["speed", "blobs", "scaling", "relative", "waiting"])
    parser.add_argument("--runs", type=int, default=5, help="each figure is the median of this many")
    parser.add_argument("recipes", nargs="*", type=Path, help="to time in place of the built-in models")
    parser.add_argument("--scaling-target", default="jetson-orin", help="the default runs no vendor compiler")
    parser.add_argument("--target", default="myriad", help="for --only relative, which times recipes against the first")
    parser.add_argument(
        "--yardstick", type=Path, help="a Python file with milliseconds(blob), in place of our estimate"
    )
    parser.add_argument("--no-stock", action="store_true", help="for blobs that the stock route cannot build")
    parser.add_argument("--yolo", type=Path, default=SHARED / "cases/detectors/yolov5n/model.onnx", help="a YOLOv5")
    parser.add_argument("--pictures", type=Path, default=SHARED / "images", help="for it to predict")
    arguments = parser.parse_args()

    for folder in ("edgedeploy", "backends", "targets"):  # the stock tools are installed with their bytecode too
        compileall.compile_dir(ROOT / folder, quiet=1)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["EDGEDEPLOY_ENVS"] = str(environments_root())
        os.environ["EDGEDEPLOY_CACHE"] = str(Path(scratch, "cache"))
        recipes = arguments.recipes or (
            [] if arguments.only in ("scaling", "waiting") else models.make_models(Path(scratch))
        )
        if arguments.only in (None, "speed"):
            speed.report(recipes, Path(scratch), arguments.runs)
        if arguments.only in (None, "blobs"):
            blobs.report(recipes, Path(scratch), arguments.yardstick, stock=not arguments.no_stock)
        if arguments.only in (None, "waiting") and arguments.yolo.exists():
            waiting.report(arguments.yolo, arguments.pictures, Path(scratch), arguments.runs)
        elif arguments.only in (None, "waiting"):
            print("To time the README's commands too, give --yolo and --pictures.\n")
        if arguments.only == "relative":
            speed.report_relative(recipes, arguments.target, Path(scratch), arguments.runs)
        if arguments.only in (None, "scaling"):
            scaling.report(Path(scratch), arguments.scaling_target, min(arguments.runs, 3))


main()

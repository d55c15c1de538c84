"""An application's command line: it prints a line of JSON for each frame, and draws the results."""

import argparse
import contextlib
import itertools
import json
import sys
from pathlib import Path
from typing import Any, Callable, Optional

import numpy as np
from PIL import Image

from ..results import MIN_SCORE, Entry, annotated, without_masks

_ESCAPE = 27


def _source(entry: Entry) -> str:
    return f"camera{entry.get('camera', '')}"


def _save(picture: Image.Image, entry: Entry, folder: Path) -> None:
    name = entry.get("file", _source(entry)) + (f"-{entry['frame']:06}" if "frame" in entry else "")
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / f"{name}.annotated.jpg", "xb") as file:
        picture.save(file, "JPEG", quality=92)


def _show(picture: Image.Image, entry: Entry) -> bool:
    """Whether to go on. A still picture stays until a key is pressed."""
    import cv2

    cv2.imshow("results" if "file" in entry else _source(entry), np.asarray(picture)[..., ::-1])
    return bool(cv2.waitKey(1 if "frame" in entry else 0) != _ESCAPE)


def _options(description: Optional[str], takes_depth: bool) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("files", nargs="*", type=Path, help="pictures, videos or folders; with none, the camera")
    parser.add_argument("--out", type=Path, metavar="FOLDER", help="for the annotated frames")
    parser.add_argument("--show", action="store_true", help="show them in a window")
    parser.add_argument("--min-score", type=float, default=MIN_SCORE, help="from which a detection is reported")
    parser.add_argument("--frames", type=int, help="stop after this many")
    parser.add_argument("--camera", action="append", help="OpenCV's number, a URL, a GStreamer pipeline or a video")
    if takes_depth:
        parser.add_argument("--depth", action="append", help="for each camera, a source of 16-bit millimetres")
        parser.add_argument("--fov", type=float, metavar="DEGREES", help="the lens's horizontal field of view")
    parser.add_argument("--device", action="append", default=[], help="which device, if there are several")
    options = parser.parse_args()
    if not 0 <= options.min_score <= 1 or (options.frames or 0) < 0:
        parser.error("--min-score must be from 0 to 1, and --frames cannot be negative")
    return options


def run_command(results: Callable[..., Any], description: Optional[str], *, takes_depth: bool = False) -> None:
    options = _options(description, takes_depth)
    draws, more = bool(options.out or options.show), {"depth": options.depth, "fov": options.fov} if takes_depth else {}
    entries = results(
        options.files,
        camera=options.camera,
        devices=options.device,
        min_score=options.min_score,
        with_pictures=draws,
        **more,
    )
    try:
        with contextlib.closing(entries):
            for entry in itertools.islice(entries, options.frames):
                picture = entry.pop("picture", None)
                print(json.dumps(without_masks(entry)), flush=True)
                picture = picture and annotated(picture, entry)
                if options.out:
                    _save(picture, entry, options.out)
                if options.show and not _show(picture, entry):
                    return
    except (KeyboardInterrupt, BrokenPipeError):
        pass
    except (OSError, RuntimeError, ValueError) as error:
        sys.exit(f"error: {error}")

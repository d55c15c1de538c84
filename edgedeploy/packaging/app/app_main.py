#!/usr/bin/env python3
"""Runs the model on a camera, videos or pictures, and prints a line of JSON for each frame."""

import argparse
import itertools
import json
import sys
from pathlib import Path
from typing import Any, Iterable, Iterator, List, Tuple

import device
import numpy as np
from model import Model, read_description
from PIL import Image
from standalone import videos
from standalone.pictures import SUFFIXES, UNREAD_SUFFIXES, as_shown, without_originals
from standalone.results import MIN_SCORE, Entry, annotated, without_masks
from standalone.tracking import Tracker

ESCAPE = 27
MEDIA = SUFFIXES | UNREAD_SUFFIXES | videos.SUFFIXES
Frames = Iterator[Tuple[Entry, Image.Image]]  # where each comes from, and the picture


def captured(source: Any) -> Iterator[Any]:
    """The BGR frames of a stream, or of one of the computer's cameras."""
    import cv2

    capture = cv2.VideoCapture(source)
    has_frame, frame = capture.read()
    if not has_frame:
        raise OSError(f"cannot read a frame from {source!r}")
    while has_frame:
        yield frame
        has_frame, frame = capture.read()


def numbered(frames: Iterable[Any]) -> Frames:
    for number, frame in enumerate(frames):
        yield {"frame": number}, Image.fromarray(frame[..., ::-1])


def from_video(path: Path) -> Frames:
    try:
        for picture in videos.frames_in(path, lambda text: print("warning:", text, file=sys.stderr)):
            yield {"file": path.name, "frame": picture.info["frame"]}, picture
    except ValueError as error:
        raise OSError(f"cannot read {path}: {error}") from None


def from_files(paths: List[Path]) -> Frames:
    for path in paths:
        if path.is_dir():
            files = [each for each in sorted(path.iterdir()) if each.suffix.lower() in MEDIA]
            yield from from_files(without_originals([each for each in files if not each.name.startswith(".")]))
        elif path.suffix.lower() in videos.SUFFIXES:
            yield from from_video(path)
        else:
            yield {"file": path.name}, as_shown(path)


def save(picture: Image.Image, origin: Entry, folder: Path) -> None:
    name = origin.get("file", "camera") + (f"-{origin['frame']:06}" if "frame" in origin else "")
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / f"{name}.annotated.jpg", "xb") as file:
        picture.save(file, "JPEG", quality=92)


def show(picture: Image.Image, is_still: bool) -> bool:
    """Whether to go on. A still picture stays until a key is pressed."""
    import cv2

    cv2.imshow("results", np.asarray(picture)[..., ::-1])
    return bool(cv2.waitKey(0 if is_still else 1) != ESCAPE)


def run(options: argparse.Namespace) -> None:
    description, wants_own_camera = read_description(), not options.files and options.camera is None
    with device.connect(description, options.device, wants_own_camera) as (infer, own_camera):
        model, camera, tracker = Model(description, infer), options.camera or "0", None
        if options.files:
            frames = from_files(options.files)
        else:
            frames = numbered(own_camera or captured(int(camera) if camera.isdigit() else camera))
        for origin, picture in itertools.islice(frames, options.frames):
            result = model(picture, options.min_score)
            if description.track_from is not None:
                if tracker is None or origin.get("frame", 0) <= tracker.frame:  # another file begins
                    tracker = Tracker(description.track_from)
                tracker.update(result["detections"], origin.get("frame", 0))
            print(json.dumps(dict(origin, **without_masks(result))), flush=True)
            if options.out:
                save(annotated(picture, result), origin, options.out)
            if options.show and not show(annotated(picture, result), "frame" not in origin):
                return


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="pictures, videos or folders; with none, the camera")
    parser.add_argument("--out", type=Path, metavar="FOLDER", help="for the annotated frames")
    parser.add_argument("--show", action="store_true", help="show them in a window")
    parser.add_argument("--min-score", type=float, default=MIN_SCORE)
    parser.add_argument("--frames", type=int, help="stop after this many")
    parser.add_argument("--camera", help="OpenCV's number for a camera, a stream's URL, or a GStreamer pipeline")
    parser.add_argument("--device", help="which device, if there are several")
    try:
        run(parser.parse_args())
    except (KeyboardInterrupt, BrokenPipeError):
        pass
    except (OSError, RuntimeError, ValueError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()

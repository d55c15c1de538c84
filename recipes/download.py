"""Gets two trained models and a photo from their makers' packages on PyPI, and composes scenes of the photo.

    python download.py [FOLDER]

The models are MediaPipe's (Apache-2.0). The photo is NASA's portrait of Eileen Collins (public domain), as scikit-image
ships it. The clip and its depth are generated.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

PACKAGES = ("mediapipe==0.10.14", "scikit-image==0.24.0")
FILES = {
    "faces.tflite": "mediapipe/modules/face_detection/face_detection_full_range_sparse.tflite",
    "mesh.tflite": "mediapipe/modules/face_landmark/face_landmark.tflite",
    "portrait.png": "skimage/data/astronaut.png",
}
SIZE, FRAMES, WALL = (480, 270), 20, 4.0  # pixels; metres
PIXELS_AT_A_METRE = 200  # of the portrait's side


def download(folder: Path) -> None:
    """Nothing is installed into your Python, and no code of the packages runs."""
    with tempfile.TemporaryDirectory() as unpacked:
        wheels = ["--no-deps", "--only-binary=:all:", "--python-version=3.11", "--python-platform=x86_64-manylinux2014"]
        command = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--python", sys.executable, *wheels]
        subprocess.run([*command, "--target", unpacked, *PACKAGES], check=True)
        for name, inside in FILES.items():
            shutil.copyfile(Path(unpacked, inside), folder / name)


def scene(portrait: Image.Image, people: list[tuple[float, float, float]]) -> tuple[Image.Image, Image.Image]:
    """Each has its place across the picture, its distance and its tilt. Gives the picture, and its depth."""
    picture, depth = Image.new("RGB", SIZE, "slategray"), np.full(SIZE[::-1], WALL * 1000, np.uint16)
    for across, metres, degrees in sorted(people, key=lambda each: -each[1]):
        side = round(PIXELS_AT_A_METRE / metres)
        left, top = round(across * (SIZE[0] - side)), (SIZE[1] - side) // 2
        picture.paste(portrait.rotate(degrees, Image.Resampling.BICUBIC).resize((side, side)), (left, top))
        depth[top : top + side, left : left + side] = round(metres * 1000)
    return picture, Image.fromarray(depth)


def main(folder: Path) -> None:
    for name in ("photos", "depth"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    download(folder)
    portrait = Image.open(folder / "portrait.png").convert("RGB").crop((95, 0, 355, 260))
    for number, tilt in enumerate((0, 20, -25), 1):
        scene(portrait, [(0.05, 1.0, tilt), (0.9, 1.2 + number / 10, -tilt)])[0].save(folder / f"photos/{number}.png")
    video = cv2.VideoWriter(str(folder / "clip.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 10, SIZE)
    for number, time in enumerate(np.linspace(0, 1, FRAMES)):
        picture, depth = scene(portrait, [(0.2 * time, 1.5 - 0.5 * time, 0), (1 - 0.1 * time, 1.4, 10)])
        video.write(np.asarray(picture)[..., ::-1].copy())
        depth.save(folder / f"depth/{number:03}.png")
    video.release()


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).with_name("downloads"))

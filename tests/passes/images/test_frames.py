import numpy as np
import pytest
from PIL import Image

from edgedeploy.contracts.manifest import ImageContract, Port
from edgedeploy.samples.frames import read_frame
from edgedeploy.support.errors import UsageError

RED, BLUE, BLACK = [255, 0, 0], [0, 0, 255], [0, 0, 0]


def port(width=2, height=2, color="rgb", layout="nhwc", batch=1, **rest):
    image = ImageContract(color=color, layout=layout, width=width, height=height, **rest)
    return Port(name="x", dtype="uint8", shape=(batch, height, width, 3), image=image)


def saved(path, pixels, **options):
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(np.array(pixels, "uint8"))).save(path, **options)
    return path


def test_a_file_becomes_planar_bgr_in_every_row_of_the_batch(tmp_path):
    frame = read_frame(saved(tmp_path / "a.PNG", [[[1, 2, 3], [4, 5, 6]]]), port(2, 1, "bgr", "nchw", batch=2))
    assert frame.dtype == np.uint8
    assert frame.tolist() == [[[[3, 6]], [[2, 5]], [[1, 4]]]] * 2


def test_a_photo_is_turned_as_its_exif_says(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # a viewer turns it a quarter clockwise, so the left end comes to the top
    assert read_frame(saved(tmp_path / "a.png", [[RED, BLUE]], exif=exif), port(1, 2))[0].tolist() == [[RED], [BLUE]]


@pytest.mark.parametrize(
    ("picture", "suffix", "expected"),
    [
        (Image.new("L", (3, 5), 70), "png", [70] * 3),
        (Image.new("I;16", (3, 5), 257 * 70), "png", [70] * 3),
        (Image.new("1", (3, 5), 1), "bmp", [255] * 3),
        (Image.new("RGBA", (3, 5), (10, 20, 30, 255)), "png", [10, 20, 30]),
        (Image.new("RGBA", (3, 5), (10, 20, 30, 0)), "png", [255] * 3),
        (Image.new("RGB", (3, 5), "red").convert("P"), "gif", RED),
        (Image.new("CMYK", (3, 5), (0, 255, 255, 0)), "tiff", RED),
    ],
)
def test_every_kind_of_pixel_becomes_the_colour_that_a_viewer_shows(tmp_path, picture, suffix, expected):
    assert read_frame(saved(tmp_path / f"a.{suffix}", picture), port())[0, 1, 1].tolist() == expected


def test_letterbox_pads_and_crop_cuts_around_the_centre(tmp_path):
    path = saved(tmp_path / "a.png", [[BLUE, RED, BLUE]])
    assert read_frame(path, port(3, 3, resize="letterbox"))[0].tolist() == [[BLACK] * 3, [BLUE, RED, BLUE], [BLACK] * 3]
    assert read_frame(path, port(1, 1, resize="crop"))[0].tolist() == [[RED]]


def test_a_truncated_missing_or_foreign_file_is_refused(tmp_path, shared):
    (tmp_path / "cut.jpg").write_bytes((shared / "images/rocket.jpg").read_bytes()[:5000])
    (tmp_path / "page.png").write_text("<html>")
    for name, words in {"cut.jpg": "truncated", "page.png": "not an image", "none.png": "No such file"}.items():
        with pytest.raises(UsageError, match=words):
            read_frame(tmp_path / name, port())

"""Videos as cameras, editors and bad cards leave them."""

import os
import struct

import cv2
import numpy as np
import pytest

from edgedeploy.runtime import media
from edgedeploy.standalone.videos import frames_in
from edgedeploy.support.errors import UsageError

FRAMES = 40


def clip(path, codec="MJPG"):
    """Each frame is five times as bright as its number, beside some noise."""
    video, noise = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*codec), 10, (64, 48)), np.random.default_rng(0)
    for number in range(FRAMES):
        frame = np.full((48, 64, 3), 5 * number, "u1")
        frame[24:] = noise.integers(0, 255, (24, 64, 3))
        video.write(frame)
    video.release()
    return path


def read(path):
    (medium,) = media.find_media([path], None)
    return list(media.pictures_in(medium))


def test_a_damaged_frame_is_left_out_and_the_others_keep_their_numbers(tmp_path, caplog):
    content = (path := clip(tmp_path / "a.mov")).read_bytes()
    start, end = [at for at in range(len(content)) if content.startswith(b"\xff\xd8\xff", at)][7:9]
    path.write_bytes(content[:start] + bytes(end - start) + content[end:])
    frames = read(path)
    numbers = [number for number in range(FRAMES) if number != 7]
    assert (
        [each.info["frame"] for each in frames] == [round(each.getpixel((4, 4))[1] / 5) for each in frames] == numbers
    )
    assert "1 of its 40 frames cannot be decoded" in caplog.text


@pytest.mark.parametrize("name", ["a.avi", "a.mkv"])
def test_a_video_that_was_cut_short_is_refused_even_in_a_folder(tmp_path, name):
    os.truncate(path := clip(tmp_path / name), path.stat().st_size // 2)
    with pytest.raises(UsageError, match=rf"{name}: it is damaged, and \d+ of its 40 frames"):
        read(tmp_path)


def test_a_trimmed_video_is_whole_though_it_states_more_frames(tmp_path):
    content = bytearray((path := clip(tmp_path / "a.mov")).read_bytes())
    struct.pack_into(">I", content, content.rindex(b"elst") + 12, 2000)  # milliseconds that are shown
    path.write_bytes(content)
    assert cv2.VideoCapture(str(path)).get(cv2.CAP_PROP_FRAME_COUNT) == FRAMES
    assert len(list(frames_in(path, pytest.fail))) == 20


def test_wide_pixels_are_stretched_along_the_stored_rows(shared, tmp_path):
    content = bytearray((wide := shared / "faults/files/anamorphic_video/anamorphic.mp4").read_bytes())
    struct.pack_into(">5i", content, content.index(b"tkhd") + 44, 0, 1 << 16, 0, -1 << 16, 0)  # a quarter turn
    (tmp_path / "turned.mp4").write_bytes(content)
    assert [read(path)[0].size for path in (wide, tmp_path / "turned.mp4")] == [(128, 64), (64, 128)]


def test_a_name_that_is_not_utf_8_is_read_and_written(tmp_path):
    path = clip(tmp_path / "a.avi").rename(tmp_path / os.fsdecode(b"caf\xe9.avi"))
    ((medium, place),) = media.destinations(media.find_media([path], None), tmp_path / os.fsdecode(b"\xe9")).items()
    with media.writer(medium, place) as write:
        for picture in media.pictures_in(medium):
            write(picture)
    assert len(read(place)) == FRAMES


@pytest.mark.parametrize("name", ["IMG_1.HEIC", "renamed.jpg"])
def test_a_heic_picture_is_refused_until_a_copy_lies_beside_it(shared, tmp_path, name):
    (tmp_path / name).symlink_to(shared / "faults/files/pictures_dropped/IMG_1.HEIC")
    with pytest.raises(UsageError, match=f"{name}: edgedeploy does not decode HEIC"):
        read(tmp_path)
    (copy := (tmp_path / name).with_suffix(".jpg")).unlink(missing_ok=True)
    copy.symlink_to(shared / "shapes/images/val/000.jpg")
    assert len(read(tmp_path)) == 1

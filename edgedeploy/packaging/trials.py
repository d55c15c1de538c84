"""The pictures that a package is proved on."""

from __future__ import annotations

from collections.abc import Iterator

from PIL import Image

from edgedeploy.runtime.build import Build
from edgedeploy.samples.frames import as_pictures
from edgedeploy.samples.npz import read_npz
from edgedeploy.samples.synthetic import SCENES, scene

MOST_STORED = 3  # each is emulated twice


def stored_frames(build: Build) -> Iterator[Image.Image]:
    """The samples that the build keeps, as it took them. Where those are no photos, generated scenes follow."""
    port = next(port for port in build.manifest.inputs if port.image)
    assert port.image
    paths = sorted(build.folder / name for name in build.manifest.files if name.startswith("samples/"))[:MOST_STORED]
    for path in paths:
        yield Image.fromarray(as_pictures(read_npz(path)[port.name], port.image.color, port.image.layout)[0])
    for index in range(len(paths), 0 if build.manifest.real_samples else SCENES):
        yield Image.fromarray(scene((port.image.width, port.image.height), index))

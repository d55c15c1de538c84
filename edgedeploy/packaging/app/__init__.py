"""`--format app`: a program that runs a build with no edgedeploy. Each file named app_NAME.py becomes its NAME.py."""

from __future__ import annotations

import contextlib
import shutil
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2

from edgedeploy.packaging.description import OLDEST_OPSET, copy_standalone, write_description, write_tail
from edgedeploy.packaging.folders import package_folder
from edgedeploy.runtime.build import Build
from edgedeploy.runtime.results import reading_of
from edgedeploy.samples.frames import least_rows
from edgedeploy.support.errors import UsageError

HERE = Path(__file__).parent


@dataclass(frozen=True)
class Platform:
    """What a family of devices brings to an application."""

    title: str
    code: Path  # its device.py, with `connect(description, address, camera)`
    requirements: Sequence[str]
    setup: str  # for the README, in Markdown
    address: str  # what --device means there
    camera: str = "the computer's first camera"
    built_there: Collection[str] = ()  # files that the setup makes from the package's


@contextlib.contextmanager
def application(build: Build, out: Path, platform: Platform, **described: Any) -> Iterator[Path]:
    """Gives the new folder, for the family to add its artifact. `described` goes into model.json."""
    port, frame, task = reading_of(build.manifest, "an application")
    if build.manifest.settings.get("locate"):
        message, hint = "an application has no depth, so it cannot locate", "remove `locate`, and build again"
        raise UsageError("no-depth", message, f"{hint}; `predict --depth` gives positions")
    described["track_from"] = task.confident_from if build.manifest.settings.get("track") else None
    with package_folder(out, ["README.md says how to install and run it."], platform.built_there) as folder:
        yield folder
        tail = write_tail(build, folder / "host.onnx")
        write_description(folder, build.manifest, tail, rows=least_rows(port), **described)
        copy_standalone(folder)
        for path in (HERE / "app_main.py", HERE / "app_model.py", platform.code):
            shutil.copyfile(path, folder / path.name.removeprefix("app_"))
        runtime = "onnxruntime" + (">=1.10" if tail.opset == OLDEST_OPSET else ">=1.18")
        requirements = [*platform.requirements, "pillow>=8.4", runtime]
        (folder / "requirements.txt").write_text("\n".join([*requirements, ""]))
        template = jinja2.Template(
            (HERE / "README.md.j2").read_text("utf-8"), trim_blocks=True, keep_trailing_newline=True
        )
        readme = template.render(
            name=" ".join(build.manifest.name.replace("`", "").split()),
            platform=platform,
            frame=frame,
            task=task,
            doubts=build.manifest.doubts,
        )
        (folder / "README.md").write_text(readme, "utf-8", "replace")

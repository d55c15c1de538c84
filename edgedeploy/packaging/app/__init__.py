"""`--format app`: a program that runs a build with no edgedeploy."""

from __future__ import annotations

import contextlib
import json
import shutil
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2

from edgedeploy.contracts.manifest import Manifest
from edgedeploy.packaging.description import copy_standalone, write_description
from edgedeploy.packaging.folders import package_folder
from edgedeploy.packaging.tail import OLDEST_OPSET, Tail, write_tail
from edgedeploy.runtime.build import Build
from edgedeploy.runtime.cascade import Cascade
from edgedeploy.runtime.results import reading_of
from edgedeploy.samples.frames import least_rows
from edgedeploy.support.errors import UsageError

HERE = Path(__file__).parent
CONTENTS = "app.json"
PURPOSE = "an application"


@dataclass(frozen=True)
class Platform:
    """What a family of devices brings to an application."""

    title: str
    requirements: Sequence[str]
    setup: str  # for the README, in Markdown
    address: str  # what --device means there
    camera: str = "the computer's first camera"
    built_there: Collection[str] = ()  # files that the setup makes from the package's


def rendered(template: Path, **values: Any) -> str:
    """A template may extend one of this folder's. The filter `literal` makes a value Python source."""
    loader = jinja2.FileSystemLoader([template.parent, HERE])
    environment = jinja2.Environment(loader=loader, trim_blocks=True, keep_trailing_newline=True)
    environment.filters["literal"] = lambda value: json.dumps(value) if str(value).isascii() else ascii(value)
    return environment.get_template(template.name).render(values)


class Application:
    """A new folder, for a family to add its artifacts and its main.py to."""

    def __init__(self, whole: Build | Cascade, folder: Path) -> None:
        self._whole, self.folder = whole, folder
        self.tails: list[Tail] = []

    def folder_of(self, name: str) -> Path:
        folder = self.folder if isinstance(self._whole, Build) else self.folder / "models" / name
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def describe(
        self, name: str, manifest: Manifest, *, decodes: bool = True, like: Build | None = None, **more: Any
    ) -> None:
        """Writes model.json, and host.onnx where the host `decodes`. `like` is the build, if it was lowered again."""
        (port, _, task), own = reading_of(manifest, PURPOSE), self._whole.models[name]
        tail = write_tail(like or own, self.folder_of(name) / "host.onnx") if decodes else Tail()
        self.tails += [tail] * decodes
        more["track_from"] = task.confident_from if own.manifest.settings.get("track") else None
        more["locates"] = bool(own.manifest.settings.get("locate"))
        write_description(self.folder_of(name), manifest, tail, rows=least_rows(port), **more)


@contextlib.contextmanager
def application(whole: Build | Cascade, out: Path, platform: Platform, readme: Path) -> Iterator[Application]:
    """All that the body of the `with` needs to run the application is there by then, but its own files."""
    readings = [reading_of(each.manifest, PURPOSE) for each in whole.models.values()]
    with package_folder(out, ["README.md says how to install and run it."], platform.built_there) as folder:
        app = Application(whole, folder)
        models = [
            {"name": name, "folder": app.folder_of(name).relative_to(folder).as_posix(), "crops": crops and dict(crops)}
            for name, crops in whole.crops.items()
        ]
        is_located = any(each.manifest.settings.get("locate") for each in whole.models.values())
        contents = {"target": whole.manifest.target, "locates": is_located, "models": models}
        (folder / CONTENTS).write_text(json.dumps(contents, indent=1) + "\n")
        copy_standalone(folder)
        yield app
        opsets = [tail.opset for tail in app.tails]
        runtime = ["onnxruntime" + (">=1.10" if max(opsets) == OLDEST_OPSET else ">=1.18")] if opsets else []
        (folder / "requirements.txt").write_text("\n".join([*platform.requirements, "pillow>=8.4", *runtime, ""]))
        name, kinds = " ".join(whole.manifest.name.replace("`", "").split()), [task.kind for _, _, task in readings]
        values = {"platform": platform, "frame": readings[0][1], "doubts": whole.manifest.doubts}
        (folder / "README.md").write_text(rendered(readme, name=name, kinds=kinds, **values), "utf-8", "replace")


@contextlib.contextmanager
def hosted_application(build: Build, out: Path, device: Path, platform: Platform) -> Iterator[Path]:
    """Its host sends each frame to the device, through the file `device`, which has `connect(description, address)`."""
    if build.manifest.settings.get("locate"):
        message, hint = "this application has no depth, so it cannot locate", "remove `locate`, and build again"
        raise UsageError("no-depth", message, f"{hint}; `predict --depth` gives positions")
    with application(build, out, platform, HERE / "hosted.md.j2") as app:
        app.describe(build.manifest.name, build.manifest)
        shutil.copyfile(HERE / "app_main.py", app.folder / "main.py")
        shutil.copyfile(device, app.folder / "device.py")
        yield app.folder

"""An application for a computer with an OAK. It gets a main.py of its own, and a copy of the folder `oak`."""

from __future__ import annotations

import re
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edgedeploy.graph import Decline
from edgedeploy.packaging.app import PURPOSE, Application, Platform, application, rendered
from edgedeploy.packaging.proof import prove_application
from edgedeploy.runtime.build import Build
from edgedeploy.runtime.cascade import Cascade
from edgedeploy.runtime.results import reading_of
from edgedeploy.standalone.results import label_of
from edgedeploy.standalone.tracking import LONGEST_GAP
from edgedeploy.support.errors import MissingError
from edgedeploy.support.progress import progress
from edgedeploy.tasks.kinds.detection import Detection
from edgedeploy_myriad.devices.udev import SETUP
from edgedeploy_oak.archive import pack
from edgedeploy_oak.camera import not_camera_ready, require_room_beside_camera
from edgedeploy_oak.heads.parsed import ParsedBlob, compiled_blob, parsed_blob, script_iou

HERE = Path(__file__).parent
PLATFORM = Platform(
    title="an OAK",
    requirements=["depthai>=3.12,<4", "numpy", "opencv-python"],
    setup=f"With Python 3.9 or newer:\n\n    python3 -m pip install -r requirements.txt\n\n{SETUP}",
    address="a camera's id or IP address; repeat it for several. By default, the first that depthai finds",
    camera="the OAK's colour camera",
)
VIEW, LARGE_VIEW = (1280, 720), (1920, 1080)  # the second is for crops, and for a model that is larger than the first


@dataclass(frozen=True)
class Stage:
    """One model's place in main.py."""

    name: str
    prefix: str  # of its variables
    is_parsed: bool  # on the camera
    crops_of: Stage | None
    tracks: bool
    locates: bool

    @property
    def detects_on_device(self) -> bool:
        """Only the host can gather the detections in several crops."""
        return self.is_parsed and not self.crops_of


def _blob_for(build: Build) -> ParsedBlob:
    """With a head where the camera's parser can serve. depthai too decodes masks and other kinds on the host."""
    task = build.manifest.task
    if isinstance(task, Detection) and not task.prototypes:
        try:
            if not any(build.manifest.settings.get("nms", {}).get(key) for key in ("min_score", "max_results")):
                return parsed_blob(build, for_camera=True, is_final=False)
        except (Decline, MissingError) as cause:
            progress(f"The host decodes {build.manifest.name}, since {getattr(cause, 'message', cause)}")
    try:
        return compiled_blob(build, None, None, for_camera=True)
    except Decline as cause:
        raise not_camera_ready(str(cause), "remove the input's image.frame, and set batch: 1") from None


def _parser_labels(labels: tuple[str, ...], detector: Any) -> list[int]:
    """The parser's numbers for those that `crops.labels` names."""
    numbers = [int(each) for each in labels if each.isdecimal()]
    classes = detector.class_ids or range(max([len(detector.labels), *(each + 1 for each in numbers)]))
    return [
        column for column, each in enumerate(classes) if each in numbers or label_of(detector.labels, each) in labels
    ]


def _add_model(app: Application, whole: Build | Cascade, name: str) -> bool:
    """Whether the camera's parser decodes it."""
    build, crops = whole.models[name], whole.crops[name]
    require_room_beside_camera(build)
    blob, manifest = _blob_for(build), build.manifest
    pack(app.folder_of(name) / "model.tar.xz", manifest.name, blob)
    app.describe(
        name,
        manifest.model_copy(update={"inputs": tuple(blob.inputs)}),
        decodes=not blob.head,
        is_parsed=bool(blob.head),
        script_iou=script_iou(manifest.task, blob),
        parser_labels=_parser_labels(crops.labels, whole.models[crops.of].manifest.task)
        if crops and crops.labels
        else None,
    )
    return bool(blob.head)


def _main(whole: Build | Cascade, parsed: dict[str, bool]) -> str:
    stages: dict[str, Stage] = {}
    for index, (name, build) in enumerate(whole.models.items()):
        prefix = f"{name}_" if re.fullmatch(r"[a-z][a-z_]*", name) else f"model{index}_"
        crops, keys = whole.crops[name], build.manifest.settings
        flags = bool(keys.get("track")), bool(keys.get("locate"))
        stages[name] = Stage(name, prefix * (len(parsed) > 1), parsed[name], crops and stages[crops.of], *flags)
    frames = [reading_of(each.manifest, PURPOSE)[1] for each in whole.models.values()]
    is_large = any(whole.crops.values()) or any(each.width > VIEW[0] or each.height > VIEW[1] for each in frames)
    view = LARGE_VIEW if is_large else VIEW
    return rendered(HERE / "main.py.j2", stages=list(stages.values()), view=view, longest_gap=LONGEST_GAP)


def package(whole: Build | Cascade, out: Path) -> None:
    with application(whole, out, PLATFORM, HERE / "oak.md.j2") as app:
        parsed = {name: _add_model(app, whole, name) for name in whole.models}
        (app.folder / "main.py").write_text(_main(whole, parsed), "utf-8")
        ignore = shutil.ignore_patterns("__pycache__")
        shutil.copytree(HERE / "oak", app.folder / "oak", ignore=ignore, copy_function=shutil.copyfile)
        prove_application(whole, app.folder)

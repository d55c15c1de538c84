"""Has the pinned Model Optimizer turn a Caffe model into an IR, in FP32."""

from __future__ import annotations

import re
from pathlib import Path

from edgedeploy.sources.runtimes import DEADLINE
from edgedeploy.support.errors import ModelError
from edgedeploy.support.paths import save_log
from edgedeploy.support.workers import Worker
from edgedeploy.support.workers.environments import COMMAND_WORKER
from edgedeploy_myriad.compiling import toolchain


def convert(proto: Path, weights: Path, folder: Path, *more_flags: str) -> Path:
    """Gives the XML file, which has its weights beside it."""
    if refusal := toolchain.unsupported_host():
        raise refusal
    # Under plain names, since it tells the format by them and splits them at commas.
    (folder / "net.prototxt").write_text(proto.read_text("utf-8-sig", "replace"), "utf-8")
    (folder / "net.caffemodel").symlink_to(weights.absolute())
    flags = [
        "--input_model",
        folder / "net.caffemodel",
        "--input_proto",
        folder / "net.prototxt",
        "--output_dir",
        folder,
    ]
    lines: list[str] = []
    command = [toolchain.MODEL_OPTIMIZER.ensure().with_name("mo"), *flags, *more_flags]
    Worker("Model Optimizer", COMMAND_WORKER).call("run", deadline=DEADLINE, on_progress=lines.append, command=command)
    if not (folder / "net.xml").is_file():
        errors = [re.sub(r"^\[ *ERROR *\] *", "", line).strip() for line in lines if "[ ERROR" in line]
        cause = next((line for line in errors if line.strip("-")), "it gives no reason")[:400]
        hint = "check that the .prototxt is the one for deployment, and that it has only Caffe's and SSD's own layers"
        hint = f"check the names and shapes in {' '.join(more_flags)}; and {hint}" if more_flags else hint
        log = save_log("mo", "\n".join(lines))
        raise ModelError("unsupported-op", f"Model Optimizer cannot read {proto.name}: {cause}", hint, log=log)
    return folder / "net.xml"

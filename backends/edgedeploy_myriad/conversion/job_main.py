"""One job of the server, in a process of its own: `python -m edgedeploy_myriad.conversion.job_main FOLDER`.

It reads request.json and the files that are numbered beside it, and writes `result` and answer.json.
"""

from __future__ import annotations

import json
import os
import re
import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from edgedeploy.contracts.manifest import Port
from edgedeploy.graph.load import declared_inputs
from edgedeploy.graph.onnx_file import read_model
from edgedeploy.sources.locating import formats
from edgedeploy.support import limits
from edgedeploy.support.errors import UsageError, as_error
from edgedeploy.support.workers.host import die_with_parent
from edgedeploy_myriad.artifact.blob import restamp
from edgedeploy_myriad.compiling import local
from edgedeploy_myriad.compiling.remote import LOWERED
from edgedeploy_myriad.conversion.config import SUFFIXES, UPLOADED, in_zoo, read_config
from edgedeploy_myriad.conversion.convert import Job, convert, stamp_of, zipped
from edgedeploy_myriad.conversion.flags import Flags, read_flags

_KINDS = {"onnx": "onnx", "tf": "frozen", "dldt": "openvino_ir", "caffe": "caffe"}
_LONGEST_CONFIG = 1 << 20  # bytes


def _refuse(cause: str) -> UsageError:
    hint = "download the model, and give the client the paths of its files"
    return UsageError("not-uploaded", f"{cause}, and this server reads only files that are uploaded", hint)


def _source(request: Mapping[str, Any], folder: Path) -> tuple[Path, Flags]:
    """An upload gets a name of ours, and must be of the kind that it is said to be: never an archive or a recipe."""
    fields, uploads, compiler = (
        request["fields"],
        request["files"],
        [request["fields"].get("myriad_params_advanced", "-ip U8")],
    )
    if "config" not in uploads:
        if not fields.get("use_zoo"):
            raise UsageError(
                "bad-request", "the request has no file named config", "send it with the blobconverter client"
            )
        if (found := in_zoo(fields.get("name", ""))).suffix != ".xml":
            raise _refuse("the zoo has only this model's addresses")
        return found, read_flags([], compiler)
    with (folder / uploads["config"]).open("rb") as file:
        config = read_config(file.read(_LONGEST_CONFIG).decode("utf-8-sig", "replace"))
    flags = read_flags(config.model_optimizer_args, compiler)
    (folder / "model").mkdir()
    targets = [folder / "model" / f"model{suffix}" for suffix in SUFFIXES[config.framework]]
    for entry, target in zip(config.model_files(flags), targets, strict=True):
        name = entry.url.removeprefix(UPLOADED)
        if not entry.url.startswith(UPLOADED) or name not in uploads:
            raise _refuse(f"the config takes {entry.name} from elsewhere")
        shutil.copyfile(folder / uploads[name], target)
    if formats.file_format(targets[0], "the upload") != _KINDS[config.framework]:
        raise formats.not_a_model("the upload", f"not a plain model of {config.framework}")
    return targets[0], flags


def _compile_only(job: Job) -> bytes:
    """For edgedeploy on another machine, which has lowered the graph and will verify the blob."""
    model, weights = read_model(job.source)  # which refuses weights that lie outside the job's folder
    folder, types = job.source.parent, job.flags.types
    inputs, outputs = (
        [Port(name=name, dtype=types.get(name) or types.get(flag, "float16"), shape=()) for name in names]
        for flag, names in (
            ("-ip", declared_inputs(model, weights)),
            ("-op", [port.name for port in model.graph.output]),
        )
    )
    local.convert(job.source, folder, limits.COMPILE_SECONDS)
    local.compile_ir(folder / local.XML, folder / local.BLOB, inputs, outputs, job.shaves, limits.COMPILE_SECONDS)
    return zipped(job.name, restamp((folder / local.BLOB).read_bytes(), stamp_of(job.version)), folder)


def _answer(request: Mapping[str, Any], folder: Path) -> tuple[bytes, str, Sequence[str]]:
    fields, (source, flags) = request["fields"], _source(request, folder)
    shaves = fields.get("myriad_shaves", "6")
    if shaves not in map(str, range(1, 17)):
        raise UsageError("bad-request", "a Myriad X has from 1 to 16 shaves", "correct `shaves`")
    name = re.sub(r"[^\w-]", "_", fields.get("name", ""), flags=re.ASCII)[:100] or "model"
    job = Job(name, source, flags, int(shaves), fields.get("version", "2022.1"))
    if fields.get("zoo_type") == LOWERED and source.suffix == ".onnx":
        return _compile_only(job), f"{name}.zip", ()
    with_ir = fields.get("download_ir", "").lower() == "true"
    content, warnings = convert(job, with_ir=with_ir, cache=False)
    return content, f"{name}.{'zip' if with_ir else 'blob'}", warnings


def main(folder: Path) -> None:
    answer: dict[str, Any]
    try:
        content, name, warnings = _answer(json.loads((folder / "request.json").read_text()), folder)
        (folder / "result").write_bytes(content)
        answer = {"name": name, "warnings": list(warnings)}
    except Exception as raised:
        error = as_error(raised)
        error.log = None  # it goes with the folder
        answer = {"error": str(error).replace(f"{folder}/", ""), "is_ours": error.code == "internal"}
    (folder / "answer.json").write_text(json.dumps(answer))


if __name__ == "__main__":
    die_with_parent(os.dup(0))
    main(Path(sys.argv[1]))

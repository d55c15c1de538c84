"""Compiles through a blobconverter service. Only `compiler: blobconverter` leads here, since it uploads the model."""

from __future__ import annotations

import json
import re
import shutil
import zipfile
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import urlsplit

from edgedeploy.contracts.manifest import Port
from edgedeploy.pipeline.targets.backend import CompileJob
from edgedeploy.support.errors import EdgeDeployError, MissingError, ModelError, UsageError
from edgedeploy.support.paths import save_log
from edgedeploy.support.progress import progress
from edgedeploy.support.workers import Worker, WorkerFailure
from edgedeploy_myriad.artifact.blob import read_blob, restamp
from edgedeploy_myriad.compiling import failures, local
from edgedeploy_myriad.options import MyriadOptions

_WORKER = Worker("blobconverter", Path(__file__).with_name("blobconverter_worker.py"))
_PRECISIONS = {"float16": "FP16", "uint8": "U8", "int32": "I32"}
LOWERED = "lowered"  # sent as the zoo's type, which Luxonis ignores. It asks `edgedeploy serve` only to compile
_LOCAL = "build on Linux x86-64 with the local compiler"


def type_flags(inputs: Sequence[Port], outputs: Sequence[Port]) -> list[str]:
    """The options of OpenVINO's compile_tool that give each port its type."""
    flags: list[str] = []
    named: list[Port] = []
    for flag, ports in (("-ip", inputs), ("-op", outputs)):
        if len({port.dtype for port in ports}) == 1:
            flags.append(f"{flag} {_PRECISIONS[ports[0].dtype]}")
        else:
            named += ports
    for port in named:
        if not re.fullmatch(r"\w[\w/.:-]*", port.graph_name, re.ASCII):  # it becomes part of the server's command line
            message = f"blobconverter cannot be told the type of '{port.graph_name}', because of its name"
            raise UsageError("blobconverter-name", message, "give it a plain name with the recipe's `rename`")
    if named:
        flags.append("-iop " + ",".join(f"{port.graph_name}:{_PRECISIONS[port.dtype]}" for port in named))
    return flags


def _reason(text: str) -> str:
    try:
        report = json.loads(text)
        return str(report.get("stderr") or report.get("stdout") or report["message"])
    except (ValueError, KeyError, AttributeError):
        return text  # the service's own refusals are plain text


def _refusal(server: str, status: int | None, text: str, job: CompileJob) -> EdgeDeployError:
    log = save_log("blobconverter", text)
    if status != 400:
        answer = f"it answered with HTTP status {status}, {_reason(text)[:300]}" if status else text[-300:]
        hint = f"check the network and blobconverter_url, or {_LOCAL}"
        return MissingError("blobconverter-unreachable", f"{server} did not compile the model: {answer}", hint, log=log)
    cause = failures.cause_of(_reason(text)[-1000:])
    node = failures.origin_in(cause, job.origins)
    where = f" at node '{node}'" if node else ""
    hint = f"to have edgedeploy look for the cause, {_LOCAL}"
    return ModelError("compile-failed", f"the compiler of {server} failed{where}: {cause}", hint, log=log)


def _unpack(server: str, archive: Path, folder: Path) -> None:
    """Members are chosen by suffix and written under our own names, so the server cannot choose a path."""
    try:
        with zipfile.ZipFile(archive) as files:
            for name in (local.BLOB, local.XML, local.WEIGHTS):
                member = next((each for each in files.namelist() if each.endswith(Path(name).suffix)), None)
                if member:
                    with files.open(member) as source, (folder / name).open("wb") as target:
                        shutil.copyfileobj(source, target)
        data = (folder / local.BLOB).read_bytes()
        read_blob(data)
    except (zipfile.BadZipFile, FileNotFoundError, UsageError):
        message = f"{server} answered with something other than a zip file with a blob"
        raise MissingError("blobconverter-answer", message, f"check blobconverter_url, or {_LOCAL}") from None
    (folder / local.BLOB).write_bytes(restamp(data))


def compile_remotely(job: CompileJob, inputs: Sequence[Port], outputs: Sequence[Port], options: MyriadOptions) -> None:
    """Leaves the blob, and the IR that came with it, in the job's folder."""
    url = options.blobconverter_url and options.blobconverter_url.rstrip("/")
    server = f"the blobconverter at {urlsplit(url).hostname}" if url else "Luxonis's blobconverter service"
    flags = type_flags(inputs, outputs)
    progress(f"Uploading model.onnx to {server}")
    try:
        reply = _WORKER.call(
            "convert",
            deadline=job.deadline,
            reuse=False,
            onnx=job.folder / "model.onnx",
            folder=job.scratch,
            url=url,
            shaves=options.shaves,
            flags=flags,
            zoo_type=LOWERED,
        )
    except WorkerFailure as failure:
        hint = f"try again, raise the recipe's compile_timeout, or {_LOCAL}"
        raise MissingError("blobconverter-unreachable", f"{server}: {failure.cause}", hint, log=failure.log) from None
    if "archive" not in reply:
        raise _refusal(server, reply["status"], reply["text"], job)
    _unpack(server, Path(reply["archive"]), job.folder)
    if (batch := read_blob(job.folder / local.BLOB).batch) != 1:
        message = f"{server} took axis 0 for a batch of {batch}, which can drop the work along that axis"
        raise ModelError("blob-mismatch", message, f"set `batch: 1`, or {_LOCAL}")

"""The functions of Luxonis's blobconverter client, run on this machine: `from edgedeploy_myriad import blobconverter`.

Each blob is repaired and verified as any build is. They raise EdgeDeployError, and log a build's warnings.
"""

from __future__ import annotations

import hashlib
import os
import shutil
import tempfile
import urllib.request
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import urlsplit

from edgedeploy.support.errors import MissingError, UsageError
from edgedeploy.support.progress import logger, progress
from edgedeploy.support.writing import new_file
from edgedeploy_myriad.conversion.config import SUFFIXES, UPLOADED, File, in_zoo, read_config, zoo_models
from edgedeploy_myriad.conversion.convert import Job, convert
from edgedeploy_myriad.conversion.flags import read_flags

__all__ = [
    "Versions",
    "compile_blob",
    "from_caffe",
    "from_config",
    "from_onnx",
    "from_openvino",
    "from_tf",
    "from_zoo",
    "set_defaults",
    "zoo_list",
]

Location = str | os.PathLike[str]
_DOWNLOAD_SECONDS = 60  # of silence
_CACHE = Path.home() / ".cache/blobconverter"  # shared with Luxonis's client, and either replaces the other's blobs


class Versions:
    v2022_3_RVC3 = "2022.3_RVC3"  # refused: it is another chip
    v2022_1 = "2022.1"
    v2021_4 = "2021.4"
    v2021_3 = "2021.3"
    v2021_2 = "2021.2"


_defaults: dict[str, Any] = {
    "url": None,
    "version": Versions.v2022_1,
    "shaves": 4,
    "output_dir": _CACHE,
    "compile_params": ["-ip U8"],
    "optimizer_params": ["--mean_values=[127.5,127.5,127.5]", "--scale_values=[255,255,255]"],
    "data_type": "FP16",
    "silent": False,
}


def set_defaults(
    url: str | None = None,
    version: str | None = None,
    shaves: int | None = None,
    output_dir: Location | None = None,
    compile_params: Sequence[str] | None = None,
    optimizer_params: Sequence[str] | None = None,
    data_type: str | None = None,
    silent: bool | None = None,
    zoo_type: str | None = None,
    progress_func: Callable[[int, int], None] | None = None,
) -> None:
    """`url` is an `edgedeploy serve` that compiles for this machine. The last two have no effect."""
    _defaults.update({key: value for key, value in locals().items() if key in _defaults and value is not None})


def _setting(key: str, given: Any) -> Any:
    return _defaults[key] if given is None else given


def _words(given: Sequence[str] | str) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


def _name_of(location: Location) -> str:
    text = os.fspath(location)
    return PurePosixPath(urlsplit(text).path).name if text.startswith(("http://", "https://")) else Path(text).name


def _fetch(file: File, target: Path) -> None:
    if not file.url.startswith(("http://", "https://")):
        raise UsageError(
            "source-not-found",
            f"{file.url or file.name} does not exist",
            "check the path, or download the file yourself",
        )
    progress(f"Fetching {file.url}")
    try:
        with urllib.request.urlopen(file.url, timeout=_DOWNLOAD_SECONDS) as answer, target.open("wb") as content:
            shutil.copyfileobj(answer, content)
    except (OSError, ValueError) as error:
        raise MissingError(
            "download-failed", f"{file.url} could not be downloaded: {error}", "download it yourself, and give its path"
        ) from None
    for kind, stated in (("sha256", file.sha256), ("sha384", file.checksum)):
        with target.open("rb") as content:
            if stated and hashlib.file_digest(content, kind).hexdigest() != stated.lower():
                raise UsageError(
                    "damaged-model", f"{file.url} does not have the stated {kind}", "check the address and the hash"
                )


def _gathered(framework: str, files: Sequence[File], folder: Path) -> Path:
    """The source. The two halves of a model end up side by side, under one name."""
    if len(files) == 1 and os.path.isfile(files[0].url) and not files[0].url.lower().endswith((".yml", ".yaml")):
        return Path(files[0].url)
    targets = [folder / f"{Path(files[0].name).stem}{suffix}" for suffix in SUFFIXES[framework]]
    for file, target in zip(files, targets, strict=True):
        if os.path.isfile(file.url):
            shutil.copyfile(file.url, target)
        else:
            _fetch(file, target)
    return targets[0]


def _compile(
    name: str,
    framework: str,
    files: Sequence[File],
    optimizer_params: Sequence[str],
    *,
    version: str | None = None,
    shaves: int | None = None,
    output_dir: Location | None = None,
    url: str | None = None,
    use_cache: bool = True,
    compile_params: Sequence[str] | None = None,
    data_type: str | None = None,
    download_ir: bool = False,
    zoo_type: str | None = None,
    dry: bool = False,
    samples: Location | Sequence[Location] | None = None,
) -> Path:
    """`samples` is edgedeploy's own: photos, or .npz files of the blob's inputs, to verify on."""
    if dry:
        raise UsageError("bad-flag", "dry=True lists the service's commands, and none are run here", "remove it")
    version, shaves, url = _setting("version", version), _setting("shaves", shaves), _setting("url", url)
    precision = f"--data_type={_setting('data_type', data_type)}"
    flags = read_flags([*_words(optimizer_params), precision], _words(_setting("compile_params", compile_params)))
    settings: dict[str, Any] = {"compiler": "blobconverter", "blobconverter_url": url} if url else {}
    if samples:
        settings["samples"] = [str(each) for each in ([samples] if isinstance(samples, str | os.PathLike) else samples)]
    with tempfile.TemporaryDirectory(prefix="edgedeploy-") as folder:
        job = Job(name, _gathered(framework, files, Path(folder)), flags, shaves or 0, str(version), settings)
        content, warnings = convert(job, with_ir=download_ir, cache=use_cache)
    for text in warnings:
        logger.warning("warning: %s", text)
    path = Path(
        _setting("output_dir", output_dir),
        f"{name}_openvino_{version}_{shaves}shave.{'zip' if download_ir else 'blob'}",
    )
    with new_file(path, "output_dir", force=path.parent == _CACHE) as draft:
        draft.write_bytes(content)
    if not _defaults["silent"]:
        print(f"Wrote {path}")
    return path


def _from(
    framework: str, given: Sequence[tuple[Location, str | None]], params: Sequence[str] | None, **options: Any
) -> Path:
    files = [File(name=_name_of(location), source=os.fspath(location), sha256=digest) for location, digest in given]
    return _compile(Path(files[0].name).stem, framework, files, _setting("optimizer_params", params), **options)


def from_onnx(
    model: Location,
    data_type: str | None = None,
    optimizer_params: Sequence[str] | None = None,
    model_size: int | None = None,
    model_sha256: str | None = None,
    **kwargs: Any,
) -> Path:
    return _from("onnx", [(model, model_sha256)], optimizer_params, data_type=data_type, **kwargs)


def from_tf(
    frozen_pb: Location,
    data_type: str | None = None,
    optimizer_params: Sequence[str] | None = None,
    frozen_pb_size: int | None = None,
    frozen_pb_sha256: str | None = None,
    **kwargs: Any,
) -> Path:
    return _from("tf", [(frozen_pb, frozen_pb_sha256)], optimizer_params, data_type=data_type, **kwargs)


def from_caffe(
    proto: Location,
    model: Location,
    data_type: str | None = None,
    optimizer_params: Sequence[str] | None = None,
    proto_size: int | None = None,
    proto_sha256: str | None = None,
    model_size: int | None = None,
    model_sha256: str | None = None,
    **kwargs: Any,
) -> Path:
    return _from(
        "caffe", [(proto, proto_sha256), (model, model_sha256)], optimizer_params, data_type=data_type, **kwargs
    )


def from_openvino(
    xml: Location,
    bin: Location,
    xml_size: int | None = None,
    xml_sha256: str | None = None,
    bin_size: int | None = None,
    bin_sha256: str | None = None,
    **kwargs: Any,
) -> Path:
    """An IR has been through Model Optimizer already, so it gets no mean or scale."""
    return _from("dldt", [(xml, xml_sha256), (bin, bin_sha256)], [], **kwargs)


def _from_config(name: str, path: Location, uploads: Mapping[str, Location], **options: Any) -> Path:
    """A file that lies beside the model.yml, under the name that it has there, is not downloaded."""
    try:
        config = read_config(Path(path).read_text("utf-8-sig"))
    except (OSError, UnicodeDecodeError) as error:
        raise UsageError("bad-config", f"{path} cannot be read: {error}", "check the path") from None

    def found(file: File) -> File:
        upload = file.url.removeprefix(UPLOADED) if file.url.startswith(UPLOADED) else ""
        beside = [Path(path).parent / each for each in (file.name, upload)]
        local = uploads.get(upload) or next(filter(Path.is_file, beside), None)
        if upload and not local:
            hint = f"add it to compile_blob's req_files as {upload!r}, or put it beside the config"
            raise UsageError("source-not-found", f"the config names {file.url}, which was not given", hint)
        return file.model_copy(update={"source": os.fspath(local)}) if local else file

    files = [found(file) for file in config.model_files(read_flags(config.model_optimizer_args, []))]
    return _compile(name, config.framework, files, config.model_optimizer_args, **options)


def _from_zoo(name: str, model: str, **options: Any) -> Path:
    found = in_zoo(model)
    if found.suffix == ".yml":
        return _from_config(name, found, {}, **options)
    files = [File(name=path.name, source=str(path)) for path in (found, found.with_suffix(".bin"))]
    return _compile(name, "dldt", files, [], **options)


def from_config(name: str, path: Location, **kwargs: Any) -> Path:
    return _from_config(name, path, {}, **kwargs)


def from_zoo(name: str, **kwargs: Any) -> Path:
    """From the folders that EDGEDEPLOY_ZOO lists."""
    return _from_zoo(name, name, **kwargs)


def compile_blob(
    blob_name: str,
    version: str | None = None,
    shaves: int | None = None,
    req_data: Mapping[str, Any] | None = None,
    req_files: Mapping[str, Location] | None = None,
    output_dir: Location | None = None,
    url: str | None = None,
    use_cache: bool = True,
    compile_params: Sequence[str] | None = None,
    data_type: str | None = None,
    download_ir: bool = False,
    zoo_type: str | None = None,
    dry: bool = False,
    *,
    samples: Location | Sequence[Location] | None = None,
) -> Path:
    """`req_files` has the model.yml as "config", and the files that it names. Otherwise `req_data` names a zoo's model.

    The fields of `req_data` replace the arguments, as they do in the client's request.
    """
    fields, uploads = req_data or {}, req_files or {}
    options = {"version": version, "output_dir": output_dir, "url": url, "use_cache": use_cache, "dry": dry}
    request: dict[str, Any] = options | {
        "shaves": fields.get("myriad_shaves", shaves),
        "compile_params": fields.get("myriad_params_advanced", compile_params),
        "data_type": fields.get("data_type", data_type),
        "download_ir": str(fields.get("download_ir", download_ir)).lower() == "true",
        "samples": samples,
    }
    if "config" in uploads:
        return _from_config(blob_name, uploads["config"], uploads, **request)
    if not fields.get("use_zoo"):
        hint = 'pass req_files={"config": "model.yml"}, or req_data={"name": NAME, "use_zoo": True}'
        raise UsageError("bad-request", "compile_blob was given no model", hint)
    return _from_zoo(blob_name, fields.get("name", blob_name), **request)


def zoo_list(version: str | None = None, url: str | None = None, zoo_type: str = "intel") -> list[str]:
    return sorted(zoo_models())

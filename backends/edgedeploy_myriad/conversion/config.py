"""The model.yml of Intel's and Luxonis's zoos, which the client also sends with each upload."""

from __future__ import annotations

import os
from pathlib import Path, PurePosixPath
from typing import Any

from pydantic import BaseModel, ValidationError

from edgedeploy.recipe.document import Item, parse
from edgedeploy.support.errors import MissingError, UsageError, did_you_mean
from edgedeploy_myriad.conversion.flags import Flags

ZOO = "EDGEDEPLOY_ZOO"
UPLOADED = "$REQUEST/"  # before the name of a file that comes with the request
# For each framework: the suffix of its graph, and that of its weights.
SUFFIXES = {"onnx": (".onnx",), "tf": (".pb",), "dldt": (".xml", ".bin"), "caffe": (".prototxt", ".caffemodel")}


class File(BaseModel):
    name: str
    source: str | dict[str, str]
    sha256: str | None = None
    checksum: str | None = None  # SHA-384

    @property
    def url(self) -> str:
        return self.source if isinstance(self.source, str) else self.source.get("url", "")


class Config(BaseModel):
    framework: str
    files: list[File]
    model_optimizer_args: list[str] = []
    postprocessing: list[Any] = []

    def model_files(self, flags: Flags) -> list[File]:
        """The graph, and then the weights where they are apart. Of several precisions, FP16 is taken."""
        named = [PurePosixPath(each).name for each in (flags.model, flags.proto) if each]
        ranked = sorted(
            self.files,
            key=lambda file: (
                PurePosixPath(file.name).name not in named,
                PurePosixPath(file.name).parent.name != "FP16",
            ),
        )
        found = [
            next((file for file in ranked if file.name.lower().endswith(suffix)), None)
            for suffix in SUFFIXES[self.framework]
        ]
        if self.framework in ("onnx", "tf") and not found[0] and len(self.files) == 1:
            return self.files  # whatever it is called
        if None in found:
            wanted = " and a ".join(SUFFIXES[self.framework])
            raise _bad(f"a model of {self.framework} needs a {wanted} file")
        return [file for file in found if file]


def _bad(cause: str) -> UsageError:
    return UsageError(
        "bad-config",
        f"the model's config cannot be used: {cause}",
        "give the model's own files to from_onnx, from_tf, from_openvino or from_caffe",
    )


def _plain(item: Item) -> Any:
    if isinstance(item.value, dict):
        return {key: _plain(each) for key, each in item.value.items() if each.value is not None}
    return list(map(_plain, item.value)) if isinstance(item.value, list) else item.value


def read_config(text: str) -> Config:
    try:
        config = Config.model_validate(_plain(parse(text, "the model's config")))
    except ValidationError as error:
        first = error.errors()[0]
        raise _bad(f"{'.'.join(map(str, first['loc']))}: {first['msg'].lower()}") from None
    if config.framework not in SUFFIXES:
        raise _bad(f"its framework is {config.framework}, and not one of {', '.join(SUFFIXES)}")
    if config.postprocessing:
        raise _bad("its postprocessing is not run")
    return config


def zoo_models() -> dict[str, Path]:
    """By name, the IR or else the model.yml of each model in the local copies of zoos."""
    roots = [Path(each).expanduser() for each in os.environ.get(ZOO, "").split(os.pathsep) if each]
    configs = {path.parent.name: path for root in roots for path in sorted(root.rglob("model.yml"))}
    networks = (path for root in roots for path in sorted(root.rglob("*.xml")) if path.with_suffix(".bin").is_file())
    ranked = sorted(networks, key=lambda path: (path.parent.name == "FP16", "INT" not in path.parent.name))
    return configs | {path.stem: path for path in ranked}


def in_zoo(name: str) -> Path:
    models = zoo_models()
    if name not in models:
        near = f"{did_you_mean(name, list(models))} Or " if models else ""
        raise MissingError(
            "no-zoo-model",
            f"no local copy of a zoo has the model '{name}'",
            f"{near}download it with Intel's `omz_downloader --name NAME --precisions FP16`, or clone "
            f"https://github.com/luxonis/depthai-model-zoo; then set {ZOO} to that folder",
        )
    return models[name]

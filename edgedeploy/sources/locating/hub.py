"""Downloads hf://owner/repo[@revision]/path into the Hugging Face cache."""

from __future__ import annotations

import contextlib
import errno
import os
import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from edgedeploy.sources.locating.companions import CONFIGURATIONS, HUB_WEIGHTS
from edgedeploy.sources.locating.identity import scan_onnx
from edgedeploy.support.errors import MissingError, UsageError, did_you_mean
from edgedeploy.support.progress import progress

SCHEME = "hf://"
_MODEL_SUFFIXES = (".onnx", ".tflite", ".keras", ".h5", ".pb")


@dataclass(frozen=True)
class _Repository:
    name: str
    revision: str | None
    kind: str  # model, dataset or space

    def get(self, path: str) -> Path:
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download(self.name, path, repo_type=self.kind, revision=self.revision))

    def files(self) -> list[str]:
        from huggingface_hub import list_repo_files, snapshot_download

        try:
            return list(list_repo_files(self.name, repo_type=self.kind, revision=self.revision))
        except Exception as error:
            try:  # with no network, an earlier download still serves
                folder = Path(
                    snapshot_download(self.name, repo_type=self.kind, revision=self.revision, local_files_only=True)
                )
            except OSError:
                raise error from None
            return [file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file()]


def _parse(address: str) -> tuple[_Repository, str]:
    from huggingface_hub import errors, parse_hf_uri

    with contextlib.suppress(errors.HfUriError):
        uri = parse_hf_uri(address)
        if uri.is_repo and ".." not in uri.path_in_repo.split("/"):
            return _Repository(uri.id, uri.revision, uri.type), uri.path_in_repo
    hint = "write hf://owner/repo/file, or hf://owner/repo@revision/file"
    raise UsageError("bad-address", f"{address} is not a Hugging Face address of a repository", hint)


def download(address: str, companions: Sequence[str] = (), with_code: bool = False) -> Path:
    """A model file with its external data, or a SavedModel's or a PyTorch model's folder. `companions` come too."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import errors

    repository, path = _parse(address)
    progress(f"Fetching {address}")
    try:
        for name in companions:
            with contextlib.suppress(errors.EntryNotFoundError):
                repository.get(name)
        return _fetch(repository, path, address, with_code)
    except UsageError:
        raise
    except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError, errors.HFValidationError):
        hint = "check the name and the revision; for a private or gated repository, set HF_TOKEN"
        raise UsageError(
            "source-not-found", f"{address}: no such repository or revision is open to you", hint
        ) from None
    except Exception as error:  # the HTTP client's exceptions differ between releases of the hub's library
        if isinstance(error, OSError) and error.errno == errno.ENOSPC:
            raise
        raise MissingError(
            "download-failed",
            f"{address} could not be downloaded: {' '.join(str(error).split())[:300]}",
            "check the address and the network, or download the model and give its path",
        ) from None


def _pytorch_folder(repository: _Repository, files: Sequence[str], with_code: bool) -> Path | None:
    weights = next((name for name in HUB_WEIGHTS if name in files), None)
    if weights is None or "config.json" not in files:
        return None
    wanted = [weights, *CONFIGURATIONS, *(file for file in files if with_code and re.fullmatch(r"\w+\.py", file))]
    if weights.endswith(".json"):
        wanted += [file for file in files if re.fullmatch(r"model-[\w-]+\.safetensors", file)]
    paths = [repository.get(file) for file in wanted if file in files]
    return paths[0].parent


def _fetch(repository: _Repository, path: str, address: str, with_code: bool) -> Path:
    from huggingface_hub import errors

    if path in HUB_WEIGHTS and (folder := _pytorch_folder(repository, repository.files(), with_code)):
        return folder
    if posixpath.basename(path) == "saved_model.pb":
        path = posixpath.dirname(path)
    elif posixpath.splitext(path)[1]:
        try:
            return _with_external_data(repository, path)
        except errors.LocalEntryNotFoundError:
            raise
        except errors.EntryNotFoundError:
            pass  # a folder with a dot in its name, or a slip that the listing helps with
    files = repository.files()
    prefix = f"{path}/" if path else ""
    if f"{prefix}saved_model.pb" in files:
        for file in files:
            if file.startswith((f"{prefix}variables/", f"{prefix}assets/")):
                repository.get(file)
        return repository.get(f"{prefix}saved_model.pb").parent
    models = [file for file in files if file.endswith(_MODEL_SUFFIXES)]
    inside = [file for file in models if file.startswith(prefix)]
    # Beside safetensors, the hub's tf_model.h5 is only weights.
    inside = [file for file in inside if posixpath.basename(file) != "tf_model.h5"]
    if path in files or len(inside) == 1:
        return _with_external_data(repository, path if path in files else inside[0])
    if not path and (folder := _pytorch_folder(repository, files, with_code)):
        return folder
    if not models:
        hint = "export the model to ONNX, or look for a repository with an ONNX copy of it"
        raise UsageError("source-not-found", f"{repository.name} holds no ONNX, PyTorch or TensorFlow model", hint)
    fault = "holds several models" if inside else "does not exist"
    raise UsageError("source-not-found", f"{address} {fault}", did_you_mean("" if inside else path, inside or models))


def _with_external_data(repository: _Repository, path: str) -> Path:
    from huggingface_hub import errors

    model = repository.get(path)
    if model.suffix == ".xml":
        repository.get(f"{path.removesuffix('.xml')}.bin")
    if model.suffix == ".onnx":
        for location in scan_onnx(model)[1]:
            if posixpath.isabs(location) or ".." in location.replace("\\", "/").split("/"):
                continue  # refused when the model is read
            try:
                repository.get(posixpath.normpath(posixpath.join(posixpath.dirname(path), location)))
            except errors.LocalEntryNotFoundError:
                raise
            except errors.EntryNotFoundError:
                continue  # likewise
    return model

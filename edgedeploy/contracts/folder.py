"""A build folder whose files are the ones that were verified."""

from __future__ import annotations

import json
from pathlib import Path
from typing import NamedTuple

from pydantic import ValidationError

from edgedeploy.contracts.cascade import CascadeManifest
from edgedeploy.contracts.manifest import FORMAT_VERSION, Manifest
from edgedeploy.contracts.migration import migrated
from edgedeploy.support.errors import UsageError
from edgedeploy.support.hashing import file_hash


class BuildFolder(NamedTuple):
    folder: Path
    manifest: Manifest


def open_folder(root: Path) -> BuildFolder:
    """That of one model."""
    if isinstance(manifest := checked_manifest(root), CascadeManifest):
        message = f"{root} holds several models, and this takes the build of one"
        hint = f"give one of its folders, such as {root / next(iter(manifest.models))}; `predict` runs them together"
        raise UsageError("several-models", message, hint)
    return BuildFolder(root, manifest)


def checked_manifest(root: Path) -> Manifest | CascadeManifest:
    manifest = _read_manifest(root)
    for name, digest in manifest.files.items():
        path = root / name
        inside = not Path(name).is_absolute() and ".." not in Path(name).parts
        if not inside or not path.is_file() or file_hash(path) != digest:
            fault = "has changed since it was verified" if inside and path.is_file() else "is missing"
            raise UsageError("damaged-build", f"{path} {fault}", "restore the file, or delete it and build again")
    return manifest


def write_manifest(root: Path, manifest: Manifest | CascadeManifest) -> None:
    # Unlike pydantic, json writes the name of a file that is not UTF-8.
    (root / "manifest.json").write_text(json.dumps(manifest.model_dump(mode="json"), indent=2) + "\n")


def _read_manifest(root: Path) -> Manifest | CascadeManifest:
    path = root / "manifest.json"
    if not path.is_file():
        below = sorted(found.parent for pattern in ("*", "*/*") for found in root.glob(f"{pattern}/manifest.json"))
        hint = f"did you mean {below[0]}?" if below else "give the folder that `edgedeploy build` printed"
        raise UsageError(
            "not-a-build", f"{root} {'is not a build folder' if root.exists() else 'does not exist'}", hint
        )
    try:
        data = json.loads(path.read_bytes())
        if data["format_version"] > FORMAT_VERSION:
            raise UsageError(
                "newer-format",
                f"{root} has format {data['format_version']}, and this edgedeploy reads up to {FORMAT_VERSION}",
                "upgrade edgedeploy, or build again with this version",
            )
        return (CascadeManifest if data["artifact"] == "models" else Manifest).model_validate(migrated(data))
    except (ValueError, KeyError, TypeError) as error:
        cause = error.errors()[0]["msg"] if isinstance(error, ValidationError) else str(error)
        raise UsageError(
            "damaged-build", f"{path} is not a valid manifest ({cause})", "build again, into a new folder"
        ) from None

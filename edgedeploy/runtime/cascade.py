"""The build folder of a recipe of several models, opened."""

from __future__ import annotations

from pathlib import Path
from typing import Any, NoReturn

from edgedeploy.contracts.cascade import CascadeManifest
from edgedeploy.contracts.folder import open_folder
from edgedeploy.runtime.build import Build, Predictor
from edgedeploy.support.errors import UsageError


class Cascade(Predictor):
    """`predict` runs them all. `models` has each one's own `Build`, in the order that they run."""

    def __init__(self, folder: Path, manifest: CascadeManifest) -> None:
        self.folder, self.manifest = folder, manifest
        self._models = {name: Build(*open_folder(folder / name)) for name in manifest.models}

    def __repr__(self) -> str:
        return f"<Cascade {self.manifest.name} for {self.manifest.target} in {self.folder}>"

    @property
    def models(self) -> dict[str, Build]:
        return self._models

    @property
    def crops(self) -> dict[str, Any]:
        return self.manifest.models

    def run(self, *arguments: object, **keywords: object) -> NoReturn:
        hint = f"call predict(), or models['{next(iter(self.models))}'].run() for one of them"
        raise UsageError("several-models", f"{self.folder} holds several models, and `run` takes tensors for one", hint)

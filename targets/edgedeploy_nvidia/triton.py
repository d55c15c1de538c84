"""A model in a Triton repository."""

from __future__ import annotations

import contextlib
import json
import re
import shlex
from pathlib import Path

from edgedeploy.contracts.manifest import Manifest
from edgedeploy.packaging.folders import package_folder
from edgedeploy.recipe.schema import Range
from edgedeploy.runtime.build import Build
from edgedeploy.support.errors import UsageError
from edgedeploy.support.progress import progress
from edgedeploy_nvidia import triton_config, triton_ensemble
from edgedeploy_nvidia.board import lowered_again
from edgedeploy_nvidia.packaging import BUILT_THERE, copy_build, engine_note, plugin_libraries, quoted, require_classic
from edgedeploy_trt.scripts.nvidia_stack import ENGINE

PLAN = "model.plan"


def _largest_batch(manifest: Manifest) -> int:
    """Triton joins requests along axis 0, which is right only where `batch:` has shown the rows to be independent."""
    firsts = {port.shape[0] if port.shape else None for port in (*manifest.device_inputs, *manifest.device_outputs)}
    if len(firsts) == 1 and manifest.settings.get("batch"):
        (first,) = firsts
        if isinstance(first, Range) and first.min == 1:
            return first.max
    return 0


def config(manifest: Manifest, name: str) -> str:
    batch, more = _largest_batch(manifest), []
    if manifest.artifact == "bundle":
        more.append(f"default_model_filename: {quoted(ENGINE)}")
    if batch:
        more.append("dynamic_batching {}")
    inputs, outputs = (
        {port.graph_name: port for port in ports} for ports in (manifest.device_inputs, manifest.device_outputs)
    )
    return triton_config.model(name, 'platform: "tensorrt_plan"', inputs, outputs, *more, batch=batch)


def _model_name(own: str, repository: Path) -> str:
    """It goes into URLs, so it is plain ASCII. Punycode keeps other names apart."""
    plain = own if own.isascii() else f"xn--{own.encode('punycode').decode()}"
    name = re.sub(r"[^\w.-]", "_", plain, flags=re.ASCII).lstrip(".-") or "model"
    with contextlib.suppress(OSError, ValueError, KeyError):
        if (other := json.loads((repository / name / "1/manifest.json").read_bytes())["name"]) != own:
            message = f"'{own}' would replace the model '{other}' in {repository}, since Triton calls both {name}"
            raise UsageError("out-exists", message, "rename one's source or recipe, and build it again")
    return name


def package(build: Build, out: Path) -> None:
    """`out` is the repository. Its other models are left alone."""
    require_classic(build, "Triton")
    if not all(port.shape for port in build.manifest.device_outputs):
        progress("Triton has no scalar outputs; lowering the model again")
        build = lowered_again(build, {"nvinfer": True})
    name = _model_name(build.manifest.name, out)
    notes, parts = [engine_note(build, f"{name}/1/build_engine.py", "Triton")], triton_ensemble.parts(build.manifest)
    if parts:
        results = ", and `results`: JSON for each frame, in its pixels" if build.manifest.task else ""
        notes.append(f"Send requests to {name}_ensemble. It gives the model's own outputs{results}.")
    if build.manifest.task:
        notes.append(f"{name}_decode needs NumPy in Triton's Python, as NVIDIA's containers have it.")
    if "pictures" in parts:
        notes.append(f"{name}_pictures takes the bytes of JPEG or PNG files as `pictures`, and gives their `results`.")
        notes.append("For that, and for masks, Triton's Python also needs Pillow: python3 -m pip install pillow")
    if libraries := plugin_libraries(build):
        paths = [f"REPOSITORY/{name}/1/{library}" for library in libraries]
        notes.append(
            f"Start Triton 22.10 or newer with {shlex.quote('--backend-config=tensorrt,plugins=' + ';'.join(paths))}"
        )
        notes.append(f"Older releases ignore that, and need LD_PRELOAD={shlex.quote(':'.join(paths))}")
    with package_folder(out, notes, [f"{name}/1/{file}" for file in BUILT_THERE], home=name) as repository:
        others = {part: repository / f"{name}_{part}" for part in parts}
        for folder in others.values():
            folder.mkdir()
        if others:
            triton_ensemble.Ensembles(build, name, others, _largest_batch(build.manifest) > 0).write()
        copy_build(build, repository / name / "1", PLAN)
        (repository / name / "config.pbtxt").write_text(config(build.manifest, name))

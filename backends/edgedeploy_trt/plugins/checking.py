"""Compiles a user's launchers against their declarations, so that a mismatch shows before the bundle is on a board."""

from __future__ import annotations

import re
import shutil
import subprocess

from edgedeploy.custom.definition import Definition
from edgedeploy.pipeline.targets.backend import CompileJob
from edgedeploy.support.errors import UsageError
from edgedeploy.support.paths import save_log
from edgedeploy_trt.plugins.generate import bare_call, declaration_of
from edgedeploy_trt.scripts.build_engine import find_nvcc

_INCLUDES = "#include <cuda_runtime.h>\n#include <cstdint>\n#include <string>\n#include <vector>"
# An error in the files that are written here, or of the linker about them. The sources may well need the board's CUDA.
_MISMATCH = re.compile(r"^((?:calls|launcher\d+)\.cu\(\d+\): error.*|.*undefined reference to .*)$", re.MULTILINE)


def check_launchers(job: CompileJob) -> list[str]:
    """Returns warnings. The job's folder holds the plugins' sources already."""
    plugins = {node.op: node.custom.plugin for node in job.graph.nodes if node.custom}
    launchers = [(own, own.launcher) for own in plugins.values() if isinstance(own, Definition) and own.launcher]
    if not launchers or not (job.folder / "plugins").is_dir():
        return []
    names, nvcc = ", ".join(own.name for own, _ in launchers), find_nvcc()
    if nvcc is None:
        return [f"nvcc is not installed, so the CUDA code of {names} is first compiled on the device"]
    folder = shutil.copytree(job.folder / "plugins", job.scratch / "launchers")
    declarations = [declaration_of(launcher) for _, launcher in launchers]
    calls = [bare_call(own, launcher) for own, launcher in launchers]
    (folder / "calls.cu").write_text("\n".join([_INCLUDES, *dict.fromkeys(declarations), *calls, ""]), "utf-8")
    sources = sorted(folder.glob("launcher*.cu"))
    for source in sources:  # the linker cannot tell two C functions of one name apart, but the compiler can
        in_c = [text for text in declarations if text.startswith('extern "C"')]
        source.write_text("\n".join([source.read_text("utf-8"), *in_c, ""]), "utf-8")
    command = [
        nvcc,
        "-shared",
        "-Xcompiler",
        "-fPIC",
        "-Xlinker",
        "--no-undefined",
        "-I.",
        "-o",
        "calls.so",
        "calls.cu",
    ]
    try:
        done = subprocess.run(
            [*command, *(source.name for source in sources)],
            cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace",
            timeout=job.deadline, check=False,
        )  # fmt: skip
    except subprocess.TimeoutExpired:
        return [f"nvcc did not compile the CUDA code of {names} in {job.deadline:g} s, so it is unchecked"]
    if not done.returncode:
        return []
    if mismatch := _MISMATCH.search(done.stdout):
        cause = re.sub(r"^.*?(error: |(?=undefined reference))", "", mismatch[1])
        files = ", ".join(dict.fromkeys(str(own.file) for own, _ in launchers))
        raise UsageError(
            "bad-definition",
            f"the launcher of {names} does not match its CUDA source: {cause}",
            f"in {files}, make the launcher's `declaration` the function's own signature, and its `call` fit that",
            log=save_log("nvcc", done.stdout),
        )
    cause = next((line for line in done.stdout.splitlines() if "error" in line), done.stdout).strip()
    return [f"the CUDA code of {names} does not compile with this machine's nvcc, and may not on the device: {cause}"]

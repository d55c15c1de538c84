"""The last steps: precision, compile and verify, and the files of the build folder."""

from __future__ import annotations

import shutil
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any, TypeVar

from edgedeploy.backend import Compiled, CompileJob
from edgedeploy.custom import launcher_files, load_custom_ops
from edgedeploy.errors import ModelError
from edgedeploy.folder.manifest import Manifest
from edgedeploy.folder.tensors import write_npz
from edgedeploy.graph import Decline, Graph, ort, schemas
from edgedeploy.graph.export import export
from edgedeploy.graph.kernels import CannotRun
from edgedeploy.hashing import tree_hashes
from edgedeploy.lowering.lower import host_ops
from edgedeploy.lowering.obstacles import refusal
from edgedeploy.pipeline.conversion import Conversion
from edgedeploy.pipeline.verification import Verification
from edgedeploy.precision import Evidence, Precise, apply_precision
from edgedeploy.precision.emulate import emulate
from edgedeploy.progress import progress

T = TypeVar("T")

HOST_OPSETS = (17, 21, ort.OPSET, schemas.NEWEST)  # the oldest that can hold the graph, so that old runtimes load it
STORED_SAMPLES, STORED_BYTES = 16, 16 << 20


def _beside(work: Callable[[], T]) -> Future[T]:
    """Runs `work` in a thread that does not keep an interrupted process alive."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def _save_plain(graph: Graph, path: Path) -> None:
    for opset in HOST_OPSETS:
        try:
            return export(graph, opset).save(path)
        except Decline as reason:
            cause = str(reason)
    raise ModelError("unsupported-operator", f"{path.name} cannot be written: {cause}", "export the model again")


def _start_compile(conversion: Conversion, precise: Precise, folder: Path) -> tuple[Future[Compiled], tuple[str, ...]]:
    graph, resolved = precise.graph, conversion.resolved
    exported = export(graph, conversion.opset)
    exported.save(folder / "model.onnx")
    fp32_nodes = tuple(name for node, name in exported.node_names.items() if node in precise.fp32_nodes)
    job = CompileJob(
        folder=folder,
        scratch=conversion.session.scratch(),
        graph=graph,
        origins=exported.origins,
        inputs=conversion.ports(graph.inputs),
        outputs=conversion.ports(graph.outputs),
        precision=conversion.settings.precision,
        fp32_nodes=fp32_nodes,
        feeds=[{name: feed[name] for name in graph.inputs} for feed in conversion.prepared],
        deadline=conversion.settings.compile_timeout,
    )
    progress(f"compiling {conversion.plan.name} for {conversion.capabilities.name}, and verifying it")
    return _beside(lambda: resolved.backend.compile(job, resolved.options)), fp32_nodes


def _precise(conversion: Conversion, verification: Verification) -> Precise:
    evidence = Evidence(conversion.prepared, conversion.samples.real, verification.excess)
    capabilities, device = conversion.capabilities, conversion.lowered.device
    precision = conversion.settings.precision
    return apply_precision(
        device, capabilities, conversion.opset, precision, evidence, conversion.journal, conversion.rules
    )


def assemble(conversion: Conversion, folder: Path, like: Manifest | None = None) -> Manifest:
    """Builds into the empty `folder`."""
    started = time.perf_counter()
    conversion.check_target()
    lowered, capabilities, settings = conversion.lowered, conversion.capabilities, conversion.settings
    if lowered.blockers:
        raise refusal(capabilities.name, lowered.blockers, lowered.no_split)
    if all(value.const is not None for value in conversion.graph.outputs.values()):
        conversion.journal.warn("no output depends on the values of an input, so the artifact only returns constants")

    verification = Verification(conversion)
    verification.lowered()
    try:
        precise = _precise(conversion, verification)
        compiling, fp32_nodes = _start_compile(conversion, precise, folder)
        exact = precise.exact or precise.graph
        if exact is not lowered.device and not capabilities.has_fp32:
            verification.repaired(exact)
        emulation = emulate(precise.graph, settings.precision, typed=capabilities.typed, fp32_nodes=precise.fp32_nodes)
        verification.emulated(precise.outputs or verification.run(emulation), emulation)
    except CannotRun as error:
        message = f"verification failed: in {settings.precision.upper()}, {error}; the step 'precision' introduced it"
        raise ModelError("precision-loss", message, "cut the graph before that node with `outputs:`") from None
    if lowered.host:
        _save_plain(lowered.host, folder / "host.onnx")
    compiled = compiling.result()
    for trial in compiled.trials:
        verification.trial(trial)

    portable = compiled.artifact != "blob"
    if portable:
        _save_plain(conversion.graph, folder / "portable.onnx")
    _store_samples(conversion, folder, STORED_SAMPLES if portable else 1)
    manifest = _manifest(conversion, compiled, verification, precise.graph, folder, portable)
    update: dict[str, Any] = {"fp32_nodes": fp32_nodes, "files": tree_hashes(folder)}
    if like:
        update |= {"name": like.name, "inputs": like.inputs, "frozen": like.frozen}
    manifest = manifest.model_copy(update={**update, "seconds": round(time.perf_counter() - started, 2)})
    (folder / "manifest.json").write_text(manifest.model_dump_json(indent=2) + "\n", encoding="utf-8")
    return manifest


def _store_samples(conversion: Conversion, folder: Path, most: int) -> None:
    """The first, with its expected outputs, is the smoke test. The others serve when portable.onnx is built again."""
    (folder / "samples").mkdir()
    write_npz(folder / "expected.npz", conversion.expected.outputs[0])
    size = 0
    for index, feed in enumerate(conversion.feeds[:most]):
        size += sum(array.nbytes for array in feed.values())
        if index == 0 or size <= STORED_BYTES:
            write_npz(folder / "samples" / f"{index}.npz", feed)


def _store_code(files: Sequence[Path], folder: Path, kind: str) -> tuple[str, ...]:
    names = tuple(f"code/{kind}/{index}/{path.name}" for index, path in enumerate(files))
    for name, path in zip(names, files, strict=True):
        (folder / name).parent.mkdir(parents=True)
        for file in (path, *(launcher_files(path) if kind == "ops" else ())):
            shutil.copyfile(file, (folder / name).with_name(file.name))
    return names


def _without_paths(section: Any) -> dict[str, Any]:
    """A build folder can be moved and shared, so it holds no path of the machine that built it."""
    values = dict(section)
    local = {
        key
        for key, value in values.items()
        for item in (value if isinstance(value, tuple) else [value])
        if isinstance(item, Path)
    }
    return section.model_dump(mode="json", exclude={"source", *local}, exclude_defaults=True)


def _manifest(
    conversion: Conversion, compiled: Compiled, verification: Verification, device: Graph, folder: Path, portable: bool
) -> Manifest:
    settings, lowered, journal = conversion.settings, conversion.lowered, conversion.journal
    own = {op.name for name, op in conversion.custom_ops.items() if op is not load_custom_ops(()).get(name)}
    return Manifest(
        artifact=compiled.artifact,
        target=conversion.plan.target,
        backend=conversion.resolved.backend.name,
        name=conversion.plan.name,
        key=conversion.plan.key(),
        precision=settings.precision,
        opset=conversion.opset,
        inputs=conversion.inputs,
        outputs=conversion.outputs(lowered.lengths, lowered.aliases),
        device_inputs=tuple(compiled.inputs),
        device_outputs=tuple(compiled.outputs),
        graph_inputs=conversion.graph_inputs,
        frozen={name: array.tolist() for name, array in conversion.normalised.frozen.items()},
        typed=conversion.capabilities.typed,
        host_ops=host_ops(lowered.host),
        custom_ops=_store_code(settings.custom_ops if portable else (), folder, "ops"),
        rules=_store_code(settings.rules if portable else (), folder, "rules"),
        needs_code=bool(settings.custom_ops) and any(node.custom and node.custom.name in own for node in device.nodes),
        runtime=compiled.runtime,
        details=dict(compiled.details),
        settings=_without_paths(settings),
        options=_without_paths(conversion.resolved.options),
        reference=conversion.expected.runtime,
        samples=conversion.samples.description,
        real_samples=conversion.samples.real,
        tolerance=conversion.judge.tolerance,
        sets=tuple(conversion.judge.sets),
        tools=conversion.plan.tools,
        rewrites=tuple(dict.fromkeys(journal.rewrites)),
        checks=tuple(verification.checks),
        notes=tuple(dict.fromkeys([*journal.notes, *conversion.expected.notes, *compiled.notes])),
        warnings=tuple(dict.fromkeys([*journal.warnings, *compiled.warnings])),
    )

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from edgedeploy.cli.common import AllowCode, say, say_table
from edgedeploy.support.errors import UsageError

if TYPE_CHECKING:
    from edgedeploy.contracts.manifest import Port
    from edgedeploy.graph import Tensors

SHOWN_VALUES = 16


def command(
    path: Annotated[Path, typer.Argument(metavar="PATH", help="A build folder, a blob, a superblob or an NN Archive.")],
    inputs: Annotated[
        list[str] | None,
        typer.Option(
            "--inputs", "-i", metavar="FILE", help="An .npz of the inputs, an image, or NAME=FILE (.npy or image)."
        ),
    ] = None,
    out: Annotated[Path | None, typer.Option("--out", "-o", metavar="OUT.npz", help="Where the outputs go.")] = None,
    device: Annotated[str | None, typer.Option(metavar="ADDRESS", help="local, ssh://user@host, oak or ncs2.")] = None,
    camera: Annotated[
        bool, typer.Option("--camera", help="Stream an OAK's camera; prints a JSON line a frame.")
    ] = False,
    frames: Annotated[int | None, typer.Option(min=1, metavar="N", help="Stop the camera after N frames.")] = None,
    raw: Annotated[bool, typer.Option("--raw", help="Print the camera's tensors beside a task's result.")] = False,
    allow_code: AllowCode = False,
) -> None:
    """Run a build on a device or on the CPU, or simulate anybody's blob."""
    from edgedeploy.cli.report import how_it_ran, say_doubts
    from edgedeploy.runtime.build import Build
    from edgedeploy.runtime.sample_files import as_inputs, run_in_batches
    from edgedeploy.runtime.stored import require_sound_artifact

    if path.is_file():
        if device or camera:
            raise UsageError("bad-usage", "a device runs only a build folder", "leave out --device and --camera")
        return _run_file(path, inputs or [], out)
    build = Build.of_one_model(path)
    manifest = build.manifest
    say_doubts(manifest)
    require_sound_artifact(build)
    if camera:
        if inputs or out:
            raise UsageError("bad-usage", "--camera takes no --inputs or --out", "redirect its JSON lines to a file")
        from edgedeploy.runtime.on_device import stream
        from edgedeploy.runtime.results import decoded_frame

        for tensors in stream(build, device or "oak", frames):
            result = build.finish(tensors, {})
            shown = result if raw or not manifest.task else {}
            print(
                json.dumps(decoded_frame(build, result) | {name: each.tolist() for name, each in shown.items()}),
                flush=True,
            )
        return None
    _require_place(out, path, inputs or [], manifest.inputs)
    example = build.folder / "samples" / "0.npz"
    given = _read_inputs(manifest.inputs, inputs or [], example, lambda arrays: as_inputs(arrays, manifest))

    def run(feed: Tensors) -> Tensors:
        build.reset()  # the rows of a batch are streams of their own
        return build.run(feed, device, allow_code=allow_code)

    outputs = run_in_batches(run, given, manifest)
    say(how_it_ran(build, device))
    _report(outputs, out)
    if manifest.task and not out and any(port.image for port in manifest.inputs):
        say("`edgedeploy predict` decodes these, and draws them.")
    return None


def _run_file(path: Path, given: list[str], out: Path | None) -> None:
    from edgedeploy.runtime.files import emulator_of
    from edgedeploy.runtime.inputs import checked_inputs

    emulator = emulator_of(path)
    ports = emulator.inputs
    _require_place(out, path, given, ports)
    outputs = emulator.run(checked_inputs(_read_inputs(ports, given), ports, ports, {}, {}))
    say(f"{emulator.description}. No device was used.")
    _report(outputs, out)


def _require_place(out: Path | None, model: Path, given: list[str], ports: Sequence[Port]) -> None:
    from edgedeploy.runtime.destination import require_place_for_tensors

    if out:
        files = (_named_file(item, ports)[1] for item in given)
        require_place_for_tensors(out, [model, *files])


def _named_file(item: str, ports: Sequence[Port]) -> tuple[str | None, Path]:
    name = next((port.name for port in ports if item.startswith(f"{port.name}=")), None)
    return name, Path(item.removeprefix(f"{name}=") if name else item)


def _report(outputs: Tensors, out: Path | None) -> None:
    from edgedeploy.samples.npz import write_npz
    from edgedeploy.support.writing import new_file

    _say_outputs(outputs)
    if out:
        with new_file(out) as draft:
            write_npz(draft, outputs)
        say(f"Wrote {out}")


def _read_inputs(
    ports: Sequence[Port], given: list[str], example: Path | None = None, adapt: Callable[[Tensors], Tensors] = dict
) -> dict[str, Any]:
    import numpy as np

    from edgedeploy.samples.npz import read_npz

    if not given:
        wanted = ", ".join(f"'{port.name}' as {port.signature}" for port in ports)
        hint = f"pass --inputs IN.npz with {wanted}" + (f"; {example} is one" if example else "")
        raise UsageError("bad-usage", "there are no inputs to run", hint)
    inputs: dict[str, Any] = {}
    for item in given:
        name, path = _named_file(item, ports)
        if not path.is_file():
            raise UsageError("missing-file", f"{path} does not exist", "check the path")
        if path.suffix.lower() == ".npz":
            inputs |= adapt(read_npz(path))
            continue
        is_array = path.suffix.lower() == ".npy"
        takers = [name] if name else [p.name for p in ports if p.image and not is_array] or [p.name for p in ports]
        if len(takers) > 1:
            raise UsageError("bad-usage", f"which input is {path} for?", f"write --inputs {takers[0]}={path}")
        try:
            inputs |= adapt({takers[0]: np.load(path, allow_pickle=False)}) if is_array else {takers[0]: path}
        except (ValueError, EOFError):
            raise UsageError("bad-input", f"{path} is not a plain .npy array", "save it with numpy.save") from None
    return inputs


def _say_outputs(outputs: Tensors) -> None:
    import numpy as np

    rows = []
    for name, array in outputs.items():
        if array.size <= SHOWN_VALUES:
            content = " ".join(np.array2string(array, precision=4, separator=", ", suppress_small=True).split())
        else:
            content = f"from {array.min():.4g} to {array.max():.4g}"
        rows.append([name, f"{array.dtype}{list(array.shape)}", content])
    say_table(rows, 2)

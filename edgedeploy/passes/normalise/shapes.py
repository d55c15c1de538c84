"""Gives each input the shape that the recipe asks for."""

from __future__ import annotations

import math
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from edgedeploy.graph import Axis, Dim, Value
from edgedeploy.graph.core import Dims, show_dims
from edgedeploy.recipe.schema import Range, Settings
from edgedeploy.support import limits
from edgedeploy.support.errors import ModelError, UsageError
from edgedeploy.support.journal import Journal

BATCH = "batch"
Extent = int | Range


@dataclass(frozen=True)
class Batch:
    """A change of batch, from `stored` (what the source runs) to `wanted`."""

    stored: int
    wanted: Extent
    axes: Mapping[str, int]  # input -> its batch axis
    is_open: bool  # the source declares no size for it


@dataclass(frozen=True)
class Shapes:
    dims: Mapping[str, Dims]  # with the stored batch
    ranges: Mapping[str, Range]  # by the name of an Axis
    batch: Batch | None
    open_axes: ModelError | None = None  # why a build would be refused, where a stand-in was used


def _is_named(dim: Dim) -> bool:
    return isinstance(dim, Axis) and not re.fullmatch(r"\?.*|unk__\d+|None|-1", dim.name)


def _open_batch_axis(dims: Sequence[Extent | Axis]) -> int | None:
    """An axis that is called the batch; or else the first, unless it is a vector's only one or is called a length."""
    names = [dim.name.lower() if isinstance(dim, Axis) else "" for dim in dims]
    if called := [axis for axis, name in enumerate(names) if BATCH in name and not name.startswith("?")]:
        return called[0]
    is_length = re.search(r"^[hw]$|height|width|seq|len|time|step|frame|point|token", names[0] if names else "")
    return 0 if len(dims) > 1 and names[0] and (names[0].startswith("?") or not is_length) else None


def _asked(name: str, value: Value, settings: Settings) -> list[Extent | Axis] | None:
    shape = settings.inputs[name].shape if name in settings.inputs else None
    if shape is None:
        return None if value.known_dims is None else list(value.dims)
    if value.known_dims is not None:
        # Axis 0 may differ: that is a change of batch.
        pairs = list(zip(value.dims, shape, strict=False))[1:]
        if len(shape) != value.rank or any(isinstance(has, int) and has != wants for has, wants in pairs):
            asked = show_dims(f"{size.min}..{size.max}" if isinstance(size, Range) else size for size in shape)
            raise UsageError(
                "shape-mismatch",
                f"input '{name}' is {show_dims(value.dims)} in the model, which {asked} does not fit",
                "only the batch and open axes can be set; export the model again for another size",
            )
    return list(shape)


def _open_axes_error(inputs: Mapping[str, list[Extent | Axis] | None]) -> ModelError:
    described, flags = [], []
    for name, dims in inputs.items():
        shown = None if dims is None else [f"{d.min}..{d.max}" if isinstance(d, Range) else d for d in dims]
        described.append(f"input '{name}' is {show_dims(shown)}")
        example = [
            str(dim.opt if isinstance(dim, Range) else dim) if not isinstance(dim, Axis) else
            re.sub(r"\W", "_", dim.name).upper() if _is_named(dim) else "SIZE"
            for dim in dims or ()
        ]  # fmt: skip
        flags.append(f"--input {shlex.quote(f'''{name}={'x'.join(example) or 'SHAPE'}''')}")
    return ModelError(
        "dynamic-shape",
        f"the build needs fixed shapes, but {' and '.join(described)}",
        f"pass {' '.join(flags)} with your sizes, or set inputs.{next(iter(inputs))}.shape in the recipe",
    )


def _batch(declared: Mapping[str, Value], asked: Mapping[str, list[Extent | Axis]], settings: Settings) -> Batch | None:
    leading = {name: (value.dims if value.known_dims is not None else asked[name]) for name, value in declared.items()}
    firsts = {name: dims[0] for name, dims in leading.items() if dims}
    wanted = settings.batch
    changed = [name for name, first in firsts.items() if isinstance(first, int) and asked[name][0] != first]
    if wanted is None and changed:
        size = asked[changed[0]][0]
        wanted = None if isinstance(size, Axis) else size
    if wanted is None:
        return None
    if not firsts:
        raise UsageError("no-batch-axis", "`batch` is set, but no input has an axis", "remove `batch`")
    first = firsts[changed[0]] if changed else next(iter(firsts.values()))
    is_open = not isinstance(first, int)
    stored = first if isinstance(first, int) else 1
    axes = {name: 0 for name, dim in firsts.items() if dim == stored or not isinstance(dim, int)}
    if isinstance(first, Axis) and _is_named(first):
        axes |= {name: list(dims).index(first) for name, dims in leading.items() if first in dims}
    return Batch(stored, wanted, axes, is_open)


def input_shapes(
    declared: Mapping[str, Value], settings: Settings, journal: Journal, stand_in: int | None = None
) -> Shapes:
    """`stand_in` is a size for the open axes, so that `check` can look past them."""
    optional = {name: _asked(name, value, settings) for name, value in declared.items()}
    asked = {name: dims for name, dims in optional.items() if dims is not None}
    if len(asked) < len(optional):
        raise _open_axes_error({name: None for name, dims in optional.items() if dims is None})
    batch = _batch(declared, asked, settings)
    if batch:
        for name, axis in batch.axes.items():
            asked[name][axis] = batch.stored

    # A size given for one input serves every other that names the same axis.
    named: dict[str, Extent] = {}
    for name, value in declared.items():
        for has, wants in zip(value.known_dims or (), asked[name], strict=False):
            if isinstance(has, Axis) and _is_named(has) and not isinstance(wants, Axis):
                named.setdefault(has.name, wants)
    for name, dims in asked.items():
        if (at := _open_batch_axis(dims)) is not None and isinstance(dim := dims[at], Axis):
            if dim.name not in named:
                journal.note(f"input '{name}' has an open batch, which is set to 1; `batch:` chooses another")
            dims[at] = named.setdefault(dim.name, 1) if _is_named(dim) else 1
    for dims in asked.values():
        dims[:] = [named.get(dim.name, dim) if isinstance(dim, Axis) else dim for dim in dims]
    open_axes = None
    if still := {name: dims for name, dims in asked.items() if any(isinstance(dim, Axis) for dim in dims)}:
        open_axes = _open_axes_error(still)
        if stand_in is None:
            raise open_axes
        asked = {name: [stand_in if isinstance(dim, Axis) else dim for dim in dims] for name, dims in asked.items()}

    for name, dims in asked.items():
        wanted = {batch.axes[name]: batch.wanted} if batch and name in batch.axes else {}
        _require_sane(name, [wanted.get(axis, dim) for axis, dim in enumerate(dims)])

    ranges: dict[str, Range] = {}
    result = {
        name: tuple(_dim(name, declared[name], axis, size, ranges) for axis, size in enumerate(dims))
        for name, dims in asked.items()
    }
    if batch and isinstance(batch.wanted, Range):
        ranges[BATCH] = batch.wanted
    return Shapes(result, ranges, batch if batch and batch.wanted != batch.stored else None, open_axes)


def _require_sane(name: str, dims: Sequence[Extent | Axis]) -> None:
    sizes = [(dim.opt, dim.max) if isinstance(dim, Range) else (dim, dim) for dim in dims if not isinstance(dim, Axis)]
    if math.prod(usual for usual, _ in sizes) > limits.INPUT_ELEMENTS or any(s > limits.AXIS_SIZE for _, s in sizes):
        message = (
            f"input '{name}' would be {show_dims(most for _, most in sizes)}, "
            f"and an input may have at most {limits.INPUT_ELEMENTS:,} elements"
        )
        raise UsageError("shape-too-large", message, f"give inputs.{name}.shape, --input or `batch` smaller sizes")


def _dim(name: str, value: Value, axis: int, size: Extent | Axis, ranges: dict[str, Range]) -> Dim:
    if not isinstance(size, Range):
        return size
    if size.min == size.max:
        return size.min
    has = value.known_dims[axis] if value.known_dims else None
    symbol = has.name if isinstance(has, Axis) and _is_named(has) else f"{name}_axis{axis}"
    if ranges.get(symbol, size) != size:
        symbol = f"{name}_axis{axis}"
    ranges[symbol] = size
    return Axis(symbol, cause=f"input '{name}'")

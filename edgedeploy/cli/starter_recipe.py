"""A first recipe for a model, with comments that show the likely next steps."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from edgedeploy.recipe.document import one_line
from edgedeploy.recipe.schema import example_image

_REST = """
# samples: samples/    # images, or .npz files of one sample each; without them the checks use random data
precision: fp16        # fp32, fp16 or int8
# tolerance: 0.02      # the largest relative L2 error of an output

# targets:             # any key above but source, and the backend's own
#   myriad: {shaves: 6}
"""


def starter_recipe(
    source: str,
    description: Mapping[str, Any],
    options: Mapping[str, Any],
    keys: Mapping[str, Any],
    presets: Sequence[str],
) -> str:
    """`description` is what `describe_model` gives, `keys` what auto assumes, `source` the path to write, and
    `options` its other keys.
    """
    named = one_line({"path": source, **options} if options else source)
    lines = ["# Build with: edgedeploy build THIS_FILE --target myriad (or trt). Paths are relative to this file."]
    lines += [f"source: {named}"]
    lines += [f"# preset: {name}  # the model has its ports" for name in presets]
    if "task" in keys:
        lines.append("auto: true  # lets a target choose the ports that its own decoder reads; the keys below win")
    lines.append("")
    if description["inputs"]:
        known = keys.get("inputs", {})
        lines += [
            "inputs:",
            *(line for port in description["inputs"] for line in _input(port, known.get(port["name"], {}))),
            "",
        ]
    lines += [
        "# The model gives:",
        *(f"#   {one_line(port['name'])}: {_type(port)}" for port in description["outputs"]),
    ]
    names = one_line(keys.get("outputs") or [port["name"] for port in description["outputs"]])
    lines.append(f"{'' if 'outputs' in keys else '# '}outputs: {names}  # any tensors; the graph is cut there")
    if "task" in keys:
        lines += [
            "",
            "task:  # what the outputs mean",
            *(f"  {key}: {one_line(each)}" for key, each in keys["task"].items()),
        ]
    return "\n".join(lines) + "\n" + _REST


def open_inputs(description: Mapping[str, Any], keys: Mapping[str, Any]) -> list[str]:
    """The inputs whose shape the user must still choose."""
    known = [name for name, own in keys.get("inputs", {}).items() if "shape" in own]
    return [
        port["name"] for port in description["inputs"] if _fixed(port["shape"]) is None and port["name"] not in known
    ]


def _fixed(shape: Sequence[int | str] | None) -> list[int] | None:
    """An open first axis is taken for the batch."""
    sizes = [1 if axis == 0 and isinstance(size, str) else size for axis, size in enumerate(shape or ())]
    fixed = [size for size in sizes if not isinstance(size, str)]  # a range that --input gave counts too
    return fixed if shape is not None and len(fixed) == len(sizes) else None


def _input(port: Mapping[str, Any], known: Mapping[str, Any]) -> list[str]:
    shape = known.get("shape", port["shape"])
    fixed = _fixed(shape)
    lines = [f"  {one_line(port['name'])}:  # {_type(port)}"]
    if fixed is None:
        sizes = [
            str(size) if isinstance(size, int) else "SIZE" if axis else "1" for axis, size in enumerate(shape or ())
        ]
        example = ", ".join(sizes) or "1, SIZE"
        lines.append(f"    # shape: [{example}]  # required; for TensorRT, a size may be {{min: 1, opt: 8, max: 32}}")
    elif fixed and 0 not in fixed:
        lines.append(f"    shape: {one_line(fixed)}")
    elif not fixed:
        lines.append("    # value: 0  # freezes the input to a constant")
    lines += [f"    {key}: {one_line(value)}" for key, value in known.items() if key != "shape"]
    if known.keys() <= {"shape"} and shape and len(shape) == 4 and any(size in (1, 3) for size in shape[1::2]):
        color = "rgb" if 3 in (shape[1], shape[3]) else "gray"
        lines.append("    # To take camera frames and image files, say what the model wants: (pixel - mean) / scale.")
        lines.append("    # These numbers only show the form. Take yours from the training code: no check can tell.")
        lines.append(f"    # image: {example_image(port['dtype'], color)}")
    return lines


def _type(port: Mapping[str, Any]) -> str:
    sizes = (size if isinstance(size, int) or size == "?" else one_line(size) for size in port["shape"] or ())
    return f"{port['dtype']} " + ("of unknown rank" if port["shape"] is None else f"[{', '.join(map(str, sizes))}]")

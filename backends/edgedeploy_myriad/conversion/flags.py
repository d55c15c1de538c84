"""Reads the flags of Model Optimizer and of the compiler. Only those that are listed here are taken."""

from __future__ import annotations

import re
import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from edgedeploy.support.errors import UsageError, did_you_mean

Numbers = tuple[float, ...]
TYPES = {"U8": "uint8", "FP16": "float16", "F16": "float16", "FP32": "float32", "F32": "float32", "I32": "int32"}
_SWITCHES = (
    *("--reverse_input_channels", "--use_legacy_frontend"),  # the only ones that change a result
    *("--static_shape", "--compress_to_fp16", "--silent", "--progress", "--use_new_frontend"),
)
_WITHOUT_EFFECT = ("--model_name", "--output_dir", "--log_level", "--framework")
_OF_OPTIMIZER = (
    *("--mean_values", "--scale_values", "--scale", "--input", "--input_shape", "--batch", "--output", "--data_type"),
    *("--layout", "--source_layout", "--target_layout", "--freeze_placeholder_with_value"),
    *("--input_model", "--input_proto", *_WITHOUT_EFFECT),
)
_SHAVES = (
    "-VPU_NUMBER_OF_SHAVES",
    "-MYRIAD_NUMBER_OF_SHAVES",
    "-VPU_NUMBER_OF_CMX_SLICES",
    "-MYRIAD_NUMBER_OF_CMX_SLICES",
)
_OF_COMPILER = ("-ip", "-op", "-iop", "-il", "-ol", "-iol", "-iml", "-oml", *_SHAVES)
_SHORT = {"-b": "--batch", "-s": "--scale", "-ms": "--mean_values", "-m": "--input_model", "-d": "--input_proto"}
_SHORT |= {"-w": "--input_model", "-n": "--model_name", "-o": "--output_dir"}
_GROUP = r"[\[(]([^\])]*)[\])]"
LONGEST = 20_000  # characters of flags


@dataclass(frozen=True)
class PerInput:
    """Values that a flag gives by the inputs' names, or in their order."""

    flag: str = ""
    entries: Sequence[tuple[str, Numbers]] = ()

    def renamed(self, new: Mapping[str, str]) -> PerInput:
        return PerInput(self.flag, [(new.get(name, name), numbers) for name, numbers in self.entries])


@dataclass
class Flags:
    model: str | None = None
    proto: str | None = None
    inputs: list[str] = field(default_factory=list)  # may be inner tensors, at which the graph is cut
    frozen: dict[str, Numbers] = field(default_factory=dict)
    outputs: list[str] = field(default_factory=list)
    shapes: PerInput = PerInput()
    batch: int | None = None
    means: PerInput = PerInput()
    scales: PerInput = PerInput()
    scale: float = 1.0
    reverses_channels: bool = False
    # By a port's name, or by "" for the only input: its layout in the model, and in the blob. Either may be empty.
    layouts: dict[str, tuple[str, str]] = field(default_factory=dict)
    types: dict[str, str] = field(default_factory=dict)  # by a port's name, or by "-ip" and "-op"
    memory_orders: dict[str, str] = field(default_factory=dict)  # by a port's name, or by -il, -ol, -iml and -oml
    shaves: int | None = None
    legacy_frontend: bool = False

    def renamed(self, new: Mapping[str, str]) -> Flags:
        """With the names that a cut gave its inputs."""
        return replace(
            self,
            inputs=[new.get(name, name) for name in self.inputs],
            shapes=self.shapes.renamed(new),
            means=self.means.renamed(new),
            scales=self.scales.renamed(new),
            layouts={new.get(name, name): each for name, each in self.layouts.items()},
            types={new.get(name, name): each for name, each in self.types.items()},
            memory_orders={new.get(name, name): each for name, each in self.memory_orders.items()},
        )


def bad_flag(flag: str, cause: str, hint: str) -> UsageError:
    return UsageError("bad-flag", f"{flag} {cause}", hint)


def _in_full(flag: str, known: Collection[str]) -> str:
    """Model Optimizer takes any start of a long flag that fits no other."""
    if flag in known:
        return flag
    found = [each for each in known if flag.startswith("--") and each.startswith(flag)]
    if len(found) > 1:
        raise bad_flag(flag, "is the start of several flags", f"write one of {', '.join(found)}")
    if not found:
        hint = f"remove it; {did_you_mean(flag, list(known))}"
        raise UsageError("unknown-flag", f"the flag {flag} is not supported", hint)
    return found[0]


def _pairs(words: Sequence[str], valued: Collection[str], switches: Collection[str]) -> Iterator[tuple[str, str]]:
    """An entry may hold one word or several. A value may have spaces, as in [1, 3, 224, 224]."""
    text = " ".join(words)
    try:
        if len(text) > LONGEST:
            raise ValueError(f"they are longer than {LONGEST:,} characters")
        groups: list[list[str]] = []
        for word in shlex.split(text.replace("\\", "/")):
            if re.match(r"--?[A-Za-z]", word) or not groups:
                groups.append([*filter(None, word.split("=", 1))])
            else:
                groups[-1].append(word)
    except ValueError as error:
        raise UsageError("bad-flag", f"the flags cannot be read: {error}", "correct them") from None
    for flag, *values in filter(None, groups):
        flag = _in_full(_SHORT.get(flag, flag) if "--batch" in valued else flag, [*valued, *switches])
        if (flag in valued and not values) or (flag in switches and " ".join(values).lower() not in ("", "true")):
            raise bad_flag(flag, "needs a value" if flag in valued else "takes no value", "correct it")
        yield flag, " ".join(values)


def _numbers(flag: str, text: str) -> Numbers:
    words = re.split(r"[\s,]+", text.strip(" ,[]()").lower().replace("true", "1").replace("false", "0"))
    if not all(re.fullmatch(r"[-+]?(\d{1,12}\.?\d*|\.\d+)(e[-+]?\d{1,2})?", word) for word in words):
        raise bad_flag(flag, f"has '{text}' where numbers belong", "write them as in [1,3,224,224]")
    return tuple(map(float, words))


def _items(text: str) -> list[str]:
    """Split at the commas that are outside brackets."""
    return [item.strip() for item in re.findall(r"(?:[\[(][^\])]*[\])]+|[^,])+", text) if item.strip()]


def _per_input(flag: str, text: str) -> PerInput:
    found = [re.fullmatch(rf"(.*?)\s*{_GROUP}", item) for item in _items(text)]
    if not all(found):
        return PerInput(flag, [("", _numbers(flag, text))])
    return PerInput(flag, [(each[1], _numbers(flag, each[2])) for each in found if each])


def _read_inputs(flags: Flags, flag: str, text: str) -> None:
    """Each is name[shape]{type}->value, of which only the name is needed."""
    shapes = []
    for item in _items(text):
        parts = re.fullmatch(r"(.+?)(?:\[(.*?)\])?(?:\{\w+\})?(?:->(.+))?", item)
        assert parts
        name, shape, value = parts.groups()
        if value:
            flags.frozen[name] = _numbers(flag, value)
        else:
            flags.inputs.append(name)
            shapes += [(name, _numbers(flag, shape))] if shape else []
    flags.shapes = PerInput(flag, shapes) if shapes else flags.shapes


def _read_layouts(flags: Flags, flag: str, text: str) -> None:
    for item in _items(text):
        named = re.fullmatch(r"(.*?)\((.*)\)", item)
        name, layouts = named.groups() if named else ("", item)
        source, arrow, target = (re.sub(r"[\[\],\s]", "", each).upper() for each in layouts.partition("->"))
        source, target = ("", source) if flag == "--target_layout" else (source, target)
        if not re.fullmatch(r"[A-Z?]*", source + target) or (arrow and flag != "--layout"):
            raise bad_flag(
                flag, f"has the layout '{layouts}'", "write a letter for each axis, as in --layout=nhwc->nchw"
            )
        known = flags.layouts.get(name, ("", ""))
        flags.layouts[name] = source or known[0], target or known[1]


def _read_optimizer(flags: Flags, flag: str, text: str) -> None:
    if flag in ("--input", "--freeze_placeholder_with_value"):
        _read_inputs(flags, flag, text)
    elif flag.endswith("layout"):
        _read_layouts(flags, flag, text)
    elif flag in ("--input_shape", "--mean_values", "--scale_values"):
        setattr(
            flags, {"--input_shape": "shapes", "--mean_values": "means"}.get(flag, "scales"), _per_input(flag, text)
        )
    elif flag in ("--input_model", "--input_proto"):
        setattr(flags, flag.removeprefix("--input_"), text)
    elif flag == "--output":
        flags.outputs = _items(text)
    elif flag == "--batch":
        flags.batch = int(_numbers(flag, text)[0])
    elif flag == "--scale":
        flags.scale = _numbers(flag, text)[0]
    elif flag == "--reverse_input_channels":
        flags.reverses_channels = True
    elif flag == "--use_legacy_frontend":
        flags.legacy_frontend = True
    elif flag == "--data_type" and text not in ("FP16", "FP32", "half", "float"):
        raise bad_flag(flag, f"is {text}, and a Myriad X computes in FP16", "write --data_type=FP16")


def _by_port(flag: str, text: str) -> Mapping[str, str]:
    if flag not in ("-iop", "-iol"):
        return {flag: text.upper()}
    return {
        name.strip(): value.strip().upper() for name, _, value in (item.rpartition(":") for item in text.split(","))
    }


def _read_compiler(flags: Flags, flag: str, text: str) -> None:
    if flag in _SHAVES:
        flags.shaves = int(_numbers(flag, text)[0]) if flag.endswith("SHAVES") else flags.shaves
    elif flag.endswith("l"):
        flags.memory_orders |= _by_port(flag, text)
    else:
        for port, kind in _by_port(flag, text).items():
            if kind not in TYPES:
                raise bad_flag(flag, f"asks for the type '{kind}'", "choose from U8, FP16, FP32 and I32")
            flags.types[port] = TYPES[kind]


def read_flags(of_optimizer: Sequence[str], of_compiler: Sequence[str]) -> Flags:
    flags = Flags()
    for flag, text in _pairs(of_optimizer, _OF_OPTIMIZER, _SWITCHES):
        _read_optimizer(flags, flag, text)
    for flag, text in _pairs(of_compiler, _OF_COMPILER, ()):
        _read_compiler(flags, flag, text)
    return flags

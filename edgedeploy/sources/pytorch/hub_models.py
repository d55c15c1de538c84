"""Loads a folder of timm's or of transformers', in the worker."""

from __future__ import annotations

import json
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from ..refusal import Refusal
from .parts import Part, find_part, offering_parts, shape_inside
from .torch_models import USUAL_TOKENS, Json, Loaded, eager, examples

_TAKE_PICTURES = ("forward", "forward_features", "forward_intermediates")  # of a timm model's methods


def _timm_model(folder: Path, config: Json) -> tuple[Any, list[int]]:
    """With the shape of its input. `model_args` has the last word, as it has in timm."""
    import timm

    own, arguments = config.get("pretrained_cfg", config), config.get("model_args") or {}
    channels, *size = own["input_size"]
    side = arguments.get("img_size") if own.get("fixed_input_size") else None
    shape = [arguments.get("in_chans") or channels, *([side] * 2 if isinstance(side, int) else side or size)]
    stated = {key: own[key] for key in ("fixed_input_size", "num_classes") if key in own}
    # These come last, so that config.json cannot have another file loaded.
    loading: dict[str, Any] = {"pretrained": False, "pretrained_cfg": None, "checkpoint_path": ""}
    loading["pretrained_cfg_overlay"] = stated | {"input_size": tuple(shape)}
    model = timm.create_model(
        config["architecture"], **{"num_classes": config.get("num_classes"), **arguments, **loading}
    )
    timm.models.load_checkpoint(model, str(next(folder.glob("*.safetensors"), folder / "pytorch_model.bin")))
    return model, [1, *shape]


def _timm(folder: Path, config: Json, source: Json) -> Loaded:
    import timm

    model, picture = _timm_model(folder, config)
    part, shapes = find_part(model, source["part"]), dict(source["shapes"])
    needed, names = part.arguments() if source["part"] else (["x"], ["x"])
    if part.module is model and part.method in _TAKE_PICTURES:
        shapes.setdefault(names[0], picture)
    elif part.method == "forward" and (shape := shape_inside(model, part, torch.zeros(picture))):
        shapes.setdefault(names[0], shape)
    loaded = eager(part, examples(needed, names, shapes), by_name=bool(source["part"]))
    if not (source["part"] or config.get("label_names")) and (subset := timm.data.infer_imagenet_subset(config)):
        known = timm.data.ImageNetInfo(subset)
        loaded.metadata["labels"] = "\n".join(map(known.index_to_description, range(known.num_classes())))
    return loaded


def _pretrained(folder: Path, config: Json, trusted: bool) -> Any:
    import transformers

    name = (config.get("architectures") or ["AutoModel"])[0]
    if not hasattr(transformers, name):
        name = next((key for key, code in config.get("auto_map", {}).items() if code.endswith(f".{name}")), "")
        if not name:
            hint = f"run: {shlex.quote(sys.executable)} -m pip install --upgrade transformers"
            raise Refusal(
                "missing-package", "this transformers does not know the model's architecture", hint, missing=True
            )
        if not trusted:
            hint = "if you trust it, pass --set source.allow_code=true"
            raise Refusal("code-in-model", "the model's class is Python code that comes with it", hint, usage=True)
    kind: Any = getattr(transformers, name)
    if not (isinstance(kind, type) and hasattr(kind, "from_pretrained") and "Model" in f"{kind.__mro__}"):
        raise Refusal("not-a-model", f"its architecture '{name}' is no model", "correct config.json", usage=True)
    settings = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=trusted)
    for key in ("use_cache", "use_pretrained_backbone"):
        if getattr(settings, key, False):
            setattr(settings, key, False)
    options = {
        "trust_remote_code": trusted,
        "use_safetensors": None if trusted else True,
        "attn_implementation": "eager",
    }
    model, report = kind.from_pretrained(folder, config=settings, output_loading_info=True, **options)
    if absent := [key for key in report["missing_keys"] if "num_batches_tracked" not in key]:
        message = f"its weights lack '{absent[0]}', which {name} would fill with random numbers"
        raise Refusal("missing-weights", message, "correct `architectures` in config.json", usage=True)
    return model


def _stated_shapes(config: Any, size: Sequence[int] | None) -> dict[str, list[int]]:
    """`size` is the preprocessor's width and height."""
    vision = getattr(config, "vision_config", None) or getattr(config, "encoder", None) or config
    side, shapes = size[::-1] if size else getattr(vision, "image_size", None), {}
    if isinstance(side, (int, list, tuple)):
        sides = [side] * 2 if isinstance(side, int) else side
        shapes["pixel_values"] = [1, getattr(vision, "num_channels", 3), *sides]
    if bins := getattr(config, "num_mel_bins", None):
        if places := getattr(config, "max_source_positions", None):  # Whisper's kind, whose encoder halves the frames
            shapes |= {"input_features": [1, bins, 2 * places], "encoder_hidden_states": [1, places, config.d_model]}
        elif frames := getattr(config, "max_length", None):  # the Audio Spectrogram Transformer's
            shapes["input_values"] = [1, frames, bins]
    return shapes


def _predictions(outputs: Json) -> list[str]:
    """A transformers model with a head also returns what it computed on the way."""
    return [name for name in outputs if "logits" not in outputs or name == "logits" or name.startswith("pred")]


def _needed(model: Any, part: Part) -> list[str]:
    """The arguments of a transformers model nearly all have defaults, so its signature does not tell."""
    needed, possible = part.arguments()
    if (main := getattr(part.module, "main_input_name", None)) in possible and part.method == "forward":
        needed = [main]
    if not getattr(model.config, "is_encoder_decoder", False):
        return needed
    if "decoder_input_ids" in possible and "input_ids" not in needed:  # from text, some make their own
        return [*needed, "decoder_input_ids"]
    if "encoder_hidden_states" in possible and part.module is model.get_decoder():
        return [*needed, "encoder_hidden_states"]  # without which it would run, and skip its cross-attention
    return needed


def _transformers(folder: Path, config: Json, source: Json) -> Loaded:
    model = _pretrained(folder, config, source["allow_code"])
    part = find_part(model, source["part"])
    needed, possible = _needed(model, part), part.arguments()[1]
    filled = {*needed, "pixel_values"}.intersection(possible)
    shapes = {name: each for name, each in _stated_shapes(model.config, source["size"]).items() if name in filled}
    shapes |= source["shapes"]
    if "input_ids" in needed and "input_ids" in shapes and "attention_mask" in possible:
        shapes.setdefault("attention_mask", shapes["input_ids"])
    longest = getattr(getattr(model.config, "text_config", model.config), "max_position_embeddings", None) or 0
    tokens = longest if 0 < longest < USUAL_TOKENS else USUAL_TOKENS
    with offering_parts(model, source["part"]):
        return eager(part, examples(needed, possible, shapes, tokens), by_name=True, choose=_predictions)


def load_folder(source: Json) -> Loaded:
    folder = Path(source["path"])
    config = json.loads((folder / "config.json").read_bytes())
    return (_timm if "architecture" in config else _transformers)(folder, config, source)

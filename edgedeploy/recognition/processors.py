"""What timm's and transformers' own preprocessing does with a picture, by their configurations."""

from __future__ import annotations

import re
from functools import cache
from pathlib import Path

import numpy as np
import yaml

from edgedeploy.recognition.metadata import Keys, Preprocessing
from edgedeploy.standalone.transform import Size

_FILTERS = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic"}  # by Pillow's numbers
_LARGEST_CROPPED = 384  # ConvNeXt's processor stretches from this size on
# The steps that are followed here, or that leave the picture alone. Any other that is switched on is asked about.
_KNOWN_STEPS = (
    r"do_(resize|rescale|normalize|center_crop|flip_channel(s|_order)|convert_\w+|reduce_labels|pad|thumbnail)"
)


class Unknown(Exception):
    """What the processor does is not known. The argument says which part."""


def _in_pixels(numbers: object, factor: float) -> float | list[float]:
    scaled = (np.ravel(np.array(numbers, float)) / factor).round(5).tolist()
    return scaled[0] if len(set(scaled)) == 1 else scaled


def _mean_colour(image: Keys) -> int | list[int]:
    return np.rint(image["mean"]).clip(0, 255).astype(int).tolist()


def _filter(name: object) -> Keys:
    if name not in _FILTERS.values():
        raise Unknown(f"its filter, {name}")
    return {} if name == "bilinear" else {"interpolation": name}


def of_timm(config: Keys) -> Preprocessing:
    (channels, height, width), mode = config["input_size"], config.get("crop_mode") or "center"
    image: Keys = {"color": "gray" if channels == 1 else "rgb"}
    image |= {"mean": _in_pixels(config["mean"], 1 / 255), "scale": _in_pixels(config["std"], 1 / 255)}
    if mode not in ("center", "squash", "border"):
        raise Unknown(f"its crop_mode, {mode}")
    image |= {"resize": "crop" if mode == "center" else mode, "crop_share": config.get("crop_pct") or 0.875}
    image |= {"fill": _mean_colour(image)} if mode == "border" else {}
    return Preprocessing(
        "from timm's config.json", image | _filter(config.get("interpolation", "bicubic")), (width, height)
    )


@cache
def _defaults() -> dict[str, Keys]:
    entries = yaml.safe_load(Path(__file__).with_suffix(".yaml").read_bytes())
    return {_spelling(name): entry for entry in entries for name in entry["names"]}


def _spelling(name: str) -> str:
    return re.sub(r"(ImageProcessor|FeatureExtractor)(Fast|Pil)?$|[_-]", "", name).lower()


def _normalisation(config: Keys) -> Keys:
    """With no class named, a file that has `do_rescale` lists each step that is on."""
    factor = config.get("rescale_factor", 1 / 255) if config.get("do_rescale", True) else 1
    normalises = config.get("do_normalize", "image_mean" in config and "do_rescale" not in config)
    mean, deviation = np.array(config["image_mean"] if normalises else 0), config["image_std"] if normalises else 1
    if config.get("rescale_offset") and config.get("do_rescale", True):
        mean = mean + 1
    if config.get("include_top"):  # EfficientNet divides a second time
        deviation = np.multiply(deviation, config["image_std"])
    return {"mean": _in_pixels(mean, factor), "scale": _in_pixels(deviation, factor)}


def _sides(given: Keys | int | list[int] | None) -> Size | None:
    if isinstance(given, dict):
        return (given["width"], given["height"]) if given.get("width") else None
    return (given, given) if isinstance(given, int) else (given[-1], given[-2]) if given else None


def stated_sides(config: Keys) -> Size | None:
    return _sides(config.get("crop_size") if config.get("do_center_crop") else config.get("size"))


def _fitting(config: Keys, defaults: Keys, mean: int | list[int]) -> tuple[Keys, Size | None]:
    """A size that follows the picture's shape shows all of it, as a stretch does."""
    size, fit = config.get("size") if config.get("do_resize", True) else None, defaults.get("fit")
    if isinstance(size, int):  # older files give a bare number, for what the class's own size is
        own = next(iter(defaults.get("size") or ["shortest_edge" if config.get("do_center_crop") else "height"]))
        size = {own: size} if own.endswith("edge") else size
    edges = {key: value for key, value in size.items() if value} if isinstance(size, dict) else {}
    sides, edge = _sides(size), None if config.get("max_size") or len(edges) > 1 else edges.get("shortest_edge")
    crop = _sides(config.get("crop_size")) if config.get("do_center_crop") else None
    if fit == "sam" and config["do_pad"] and (padded := _sides(config["pad_size"])) == (edges.get("longest_edge"),) * 2:
        return {"resize": "letterbox", "anchor": "top_left", "fill": mean}, padded
    if fit == "donut" and config["do_pad"] and config["do_thumbnail"]:
        return {"resize": "letterbox"}, sides
    if fit in ("sam", "donut") or (config.get("do_pad") and config.get("pad_size")) or "max_height" in edges:
        raise Unknown("its padding")
    if fit == "poolformer" and sides and sides[0] == sides[1]:
        edge = sides[0]
    if fit == "convnext" and edge:
        crop = (edge, edge) if edge < _LARGEST_CROPPED else None
    growth = 256 / 224 if fit == "levit" and edge else 1 / config["crop_pct"] if config.get("crop_pct") else 1
    if not crop:
        return {}, sides or (edge and (edge, edge)) or None
    if edge and crop[0] == crop[1]:
        return {"resize": "crop", "crop_share": round(crop[0] / int(edge * growth), 6)}, crop
    if sides and sides[0] * crop[1] == sides[1] * crop[0]:
        return {} if sides == crop and growth == 1 else {
            "resize": "squash",
            "crop_share": round(crop[0] / int(sides[0] * growth), 6),
        }, crop
    raise Unknown("its crop")


def of_transformers(given: Keys, model_type: str) -> Preprocessing:
    name = given.get("image_processor_type") or given.get("feature_extractor_type")
    defaults = _defaults().get(_spelling(name or model_type), {})
    if name and not defaults:
        raise Unknown(name)
    config = defaults | {key: value for key, value in given.items() if value is not None}
    for key in filter(config.get, config):
        if key.startswith(("do_", "use_")) and not re.fullmatch(_KNOWN_STEPS, key):
            raise Unknown(f"its setting {key}")
    if config.get("crop_pct") and defaults and "crop_pct" not in defaults:
        del config["crop_pct"]  # the class ignores it
    image: Keys = {"color": "bgr" if config.get("do_flip_channel_order") else "rgb"} | _normalisation(config)
    fitting, size = _fitting(
        config, defaults or ({"fit": "convnext"} if "crop_pct" in config else {}), _mean_colour(image)
    )
    resample = config.get("resample", 2)
    return Preprocessing(
        "from preprocessor_config.json", image | fitting | _filter(_FILTERS.get(resample, resample)), size
    )

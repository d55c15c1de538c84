"""Holds what a device has decoded against what the host decodes from the same run's outputs."""

from __future__ import annotations

import numpy as np

from edgedeploy.graph.core import Array, Tensors
from edgedeploy.standalone.boxes import partners
from edgedeploy.standalone.results import named_tensors, results_of
from edgedeploy.tasks.decoder import Decoder
from edgedeploy.tasks.kinds.detection import MATCH_IOU
from edgedeploy.verify.metrics import Measure

_CHOSEN = ("classes", "mask")  # a tie may go either way


def _rows(tensors: Tensors, image: int) -> Array:
    return np.column_stack([array[image] for name, array in tensors.items() if name != "prototypes"])


def _selection(decoder: Decoder, host: Tensors, device: Tensors, floors: Array, tolerance: float) -> list[Measure]:
    """Each row that the device kept must be a candidate, and above its floor it must keep those that the host does."""
    error = differing = total = 0.0
    for image, floor in enumerate(floors.ravel().tolist()):
        kept, candidates = _rows(device, image)[device["scores"][image] >= 0], _rows(host, image)
        candidates = candidates[host["scores"][image] >= kept[:, 4].min(initial=np.inf) - tolerance]
        for row in kept:
            error = max(
                error, np.nan_to_num(abs(candidates - row) / np.maximum(abs(row), 1)).max(1).min(initial=np.inf)
            )
        least = floor * (1 + tolerance)
        want, have = (
            results_of(
                decoder.task, {name: array[image, None] for name, array in each.items()}, decoder.whole_frame, least
            )[0]
            for each in (host, device)
        )
        paired = (partners(want.boxes, have.boxes, MATCH_IOU, want.classes[:, None] == have.classes) >= 0).sum()
        differing += len(want.boxes) + len(have.boxes) - 2 * paired
        total += len(want.boxes) + len(have.boxes)
    selected = Measure("share of detections that NMS changes", differing / (total or 1), 1 - decoder.task.agreement)
    return [Measure("largest error", float(error), tolerance), selected]


def decoding_errors(decoder: Decoder, outputs: Tensors, tolerance: float) -> list[Measure]:
    device, host = named_tensors(outputs), decoder(outputs)
    floors, is_capped = device.pop("complete_above", None), np.any(device.pop("capped", 0))
    if floors is not None:
        return _selection(decoder, host, {name: device[name] for name in host}, floors + 2 * is_capped, tolerance)
    measures = []
    for name, want in host.items():
        if want.shape != device[name].shape:
            measures.append(Measure("shape", np.inf, tolerance, f"its {name} have another shape"))
        elif name in _CHOSEN:
            share = np.count_nonzero(want != device[name]) / max(want.size, 1)
            measures.append(Measure("share of classes that differ", share, 1 - decoder.task.agreement))
        else:
            errors = abs(device[name] - want) / np.maximum(abs(want), 1)
            worst = np.nan_to_num(errors[np.isfinite(want)], nan=np.inf).max(initial=0)
            measures.append(Measure("largest error", float(worst), tolerance, f"in its {name}"))
    return measures

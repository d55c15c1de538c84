"""The configuration files of nvinfer and of deepstream-app."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from edgedeploy.contracts.manifest import ImageContract
from edgedeploy.recipe.schema import Range
from edgedeploy.runtime.build import Build
from edgedeploy_nvidia.deepstream.parser import LIBRARY, Parser
from edgedeploy_nvidia.packaging import plugin_libraries
from edgedeploy_trt.scripts.nvidia_stack import ENGINE, read_spec

CONFIG, LABELS = "config_infer.txt", "labels.txt"
FOR_FILES, FOR_CAMERAS = "deepstream_app.txt", "deepstream_live.txt"
DETECTOR, CLASSIFIER, INSTANCE_MASKS, RAW_TENSORS = 0, 1, 3, 100  # nvinfer's network-type
NO_CLUSTERING = 4  # the parser does the task's own NMS
ON_THE_GPU = 1  # a Jetson's own scaler refuses factors above 16, and objects under 16 pixels
_SDK = "/opt/nvidia/deepstream/deepstream"
_OTHER_CAMERAS = """\
# Give each source its camera's uri. For a camera on the board, replace the source's keys:
#   USB: type=1, camera-v4l2-dev-node=0    CSI: type=5, camera-csi-sensor-id=0
#   and for both: camera-width=1920, camera-height=1080, camera-fps-n=30, camera-fps-d=1
"""
Keys = dict[str, object]


@dataclass(frozen=True)
class Network:
    build: Build
    frame: ImageContract
    parser: Parser | None
    folder: str  # in the package: empty, or ending in a slash
    number: int  # its gie-unique-id
    crops_of: int | None = None  # the number of the network whose objects it runs on
    classes: Sequence[int] = ()  # only on those of these classes

    @property
    def batch_size(self) -> int:
        batch = self.build.manifest.device_inputs[0].shape[0]
        return (batch.max if self.crops_of else batch.opt) if isinstance(batch, Range) else batch or 1

    @property
    def preloaded(self) -> list[str]:
        """nvinfer loads one library by itself, if an INI file can hold its name."""
        libraries = plugin_libraries(self.build)
        return [] if not self.parser and len(libraries) == 1 and re.fullmatch(r"[\w./-]+", libraries[0]) else libraries

    @property
    def objects(self) -> Keys:
        classes = {"operate-on-class-ids": ";".join(map(str, self.classes))} if self.classes else {}
        return {
            "gie-unique-id": self.number,
            **({"operate-on-gie-id": self.crops_of} if self.crops_of else {}),
            **classes,
        }


def _ini(groups: Mapping[str, Keys]) -> str:
    return "\n".join(
        f"[{name}]\n" + "".join(f"{key}={value}\n" for key, value in keys.items()) for name, keys in groups.items()
    )


def _parsing(parser: Parser) -> Keys:
    keys: Keys = {"labelfile-path": LABELS, "custom-lib-path": LIBRARY}
    if parser.classifies:
        return keys | {
            "network-type": CLASSIFIER,
            "parse-classifier-func-name": "parse_class",
            "classifier-threshold": 0,
        }
    # Without crop-objects-to-roi-boundary, nvinfer discards each box that passes the picture's bottom.
    keys |= {
        "cluster-mode": NO_CLUSTERING,
        "num-detected-classes": len(parser.labels),
        "crop-objects-to-roi-boundary": 1,
    }
    if not parser.has_masks:
        return keys | {"network-type": DETECTOR, "parse-bbox-func-name": "parse_boxes"}
    keys |= {"network-type": INSTANCE_MASKS, "parse-bbox-instance-mask-func-name": "parse_masks"}
    return keys | {"output-instance-mask": 1, "segmentation-threshold": 0.5}


def label_file(parser: Parser) -> str:
    """A detector's classes are lines, and a classifier's share one. nvinfer splits at ';', and skips an empty name."""
    names = [" ".join(name.replace(";", ",").split()) or str(index) for index, name in enumerate(parser.labels)]
    return (";" if parser.classifies else "\n").join(names) + "\n"


def for_nvinfer(network: Network) -> str:
    build, frame, parser = network.build, network.frame, network.parser
    keys: Keys = {
        **network.objects,
        "process-mode": 2 if network.crops_of else 1,
        "model-engine-file": ENGINE,
        "batch-size": network.batch_size,
        "network-mode": {"fp32": 0, "int8": 1, "fp16": 2}[build.manifest.precision],
        "network-type": RAW_TENSORS,
        "output-tensor-meta": 1,
        "model-color-format": {"rgb": 0, "bgr": 1, "gray": 2}[frame.color],
        "network-input-order": int(frame.layout == "nhwc"),
        "infer-dims": f"{1 if frame.color == 'gray' else 3};{frame.height};{frame.width}",
        "net-scale-factor": 1,
        "scaling-filter": int(frame.interpolation == "bilinear"),
        "scaling-compute-hw": ON_THE_GPU,
        "maintain-aspect-ratio": int(frame.resize == "letterbox"),
    }
    if frame.resize == "letterbox":
        keys["symmetric-padding"] = int(frame.anchor == "centre")
    if network.crops_of:
        keys["secondary-reinfer-interval"] = 0  # or a tracked object would keep its first class
    if (core := read_spec(str(build.folder))["dla_core"]) is not None:
        keys |= {"enable-dla": 1, "use-dla-core": core}
    if plugin_libraries(build) and not network.preloaded:
        keys["custom-lib-path"] = plugin_libraries(build)[0]
    groups = {"property": keys | (_parsing(parser) if parser else {})}
    if parser and not parser.classifies:
        groups["class-attrs-all"] = {"pre-cluster-threshold": parser.min_score}
    return (
        "# The mean and scale are inside the engine, so net-scale-factor stays 1 and there are no offsets.\n"
        "# onnx-file is left out: nvinfer's own build would drop the precision that was verified.\n" + _ini(groups)
    )


def for_the_application(networks: Sequence[Network], *, tracks: bool, is_live: bool) -> str:
    """It has one source for each frame of the first engine's batch."""
    (first, *later), size = networks, {"width": 1920, "height": 1080}
    count, columns = first.batch_size, math.ceil(math.sqrt(first.batch_size))
    groups: dict[str, Keys] = {"application": {"enable-perf-measurement": 1, "perf-measurement-interval-sec": 5}}
    for index in range(count):
        camera = {"type": 4, "uri": f"rtsp://CAMERA_{index}/stream", "rtsp-reconnect-interval-sec": 10}
        file = {"type": 3, "num-sources": 1, "uri": f"file://{_SDK}/samples/streams/sample_1080p_h264.mp4"}
        groups[f"source{index}"] = {"enable": 1, **(camera if is_live else file)}
    groups["streammux"] = {"batch-size": count, "live-source": int(is_live), "batched-push-timeout": 40000}
    groups["streammux"] |= {**size, "enable-padding": 1}
    groups["primary-gie"] = {"enable": 1, **first.objects, "config-file": first.folder + CONFIG}
    if tracks:
        groups["tracker"] = {
            "enable": 1,
            "tracker-width": 960,
            "tracker-height": 544,
            "ll-lib-file": f"{_SDK}/lib/libnvds_nvmultiobjecttracker.so",
            "ll-config-file": f"{_SDK}/samples/configs/deepstream-app/config_tracker_NvDCF_perf.yml",
            "display-tracking-id": 1,
        }
    for index, each in enumerate(later):
        groups[f"secondary-gie{index}"] = {"enable": 1, **each.objects, "config-file": each.folder + CONFIG}
    if count > 1:
        groups["tiled-display"] = {"enable": 1, "rows": math.ceil(count / columns), "columns": columns, **size}
    groups["osd"] = {"enable": 1, "border-width": 2, "text-size": 15, "font": "Sans"}
    groups["osd"] |= {"text-color": "1;1;1;1", "text-bg-color": "0;0;0;1"}
    if any(each.parser and each.parser.has_masks for each in networks):
        groups["osd"]["display-mask"] = 1
    groups["sink0"] = {"enable": 1, "type": 2, "sync": int(not is_live)}
    return (
        _OTHER_CAMERAS * is_live
        + "# Give streammux the width and height of your sources, or it pads their frames on one side.\n"
        + "# The sink's type 2 is a window. With no screen, 1 discards the frames.\n"
        + _ini(groups)
    )

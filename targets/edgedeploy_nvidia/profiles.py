"""The names that `--target` takes. A board's default TensorRT is that of its usual JetPack."""

from edgedeploy.contracts.family import Profile


def _jetson(name: str, boards: str, jetpack: str, tensorrt: str, sm: int, **defaults: int) -> Profile:
    summary = f"{boards}: a bundle for TensorRT {tensorrt} (JetPack {jetpack}), SM {sm}"
    return Profile(f"jetson-{name}", "trt", summary, {"tensorrt": tensorrt, "sm": sm, **defaults})


PROFILES = (
    _jetson("nano", "Jetson Nano and TX1", "4.6.1 and later", "8.2", 53, workspace_mb=512),
    _jetson("tx2", "Jetson TX2 and TX2 NX", "4.6.1 and later", "8.2", 62),
    _jetson("xavier", "Jetson AGX Xavier and Xavier NX", "5.1", "8.5", 72),
    _jetson("orin", "Jetson AGX Orin, Orin NX and Orin Nano", "6.1 and 6.2", "10.3", 87),
    _jetson("orin-nano", "Jetson Orin Nano", "6.1 and 6.2", "10.3", 87, has_dla=False),
    _jetson("orin-nano-super", "Jetson Orin Nano Super", "6.2", "10.3", 87, has_dla=False),
    _jetson("orin-nx", "Jetson Orin NX", "6.1 and 6.2", "10.3", 87),
    _jetson("agx-orin", "Jetson AGX Orin", "6.1 and 6.2", "10.3", 87),
    _jetson("thor", "Jetson AGX Thor", "7.0 and 7.1", "10.13", 110),
    Profile("rtx", "trt", "RTX GPUs: a TensorRT-RTX engine, built with no GPU", {"tensorrt": "rtx"}),
    Profile(
        "desktop",
        "trt",
        "a desktop or server GPU: an engine of the installed TensorRT, or else a bundle for 10.13",
        {"tensorrt": "classic"},
    ),
)

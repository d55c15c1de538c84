"""The names that `--target` takes. A board's default TensorRT is that of its usual JetPack."""

from edgedeploy.contracts.family import Hosting, Profile


def _gpu(module: str, mode: str, cuda_cores: int, mhz: int, gb_per_s: float) -> dict[str, object]:
    power_mode = f"the {module} module in its {mode} power mode, with jetson_clocks"
    return {"cuda_cores": cuda_cores, "mhz": mhz, "gb_per_s": gb_per_s, "power_mode": power_mode}


# For the estimate of speed: each line's largest module, at its fastest. It misses too widely on other Jetsons.
_GPUS = {
    "orin-nano": _gpu("8 GB", "15 W", 1024, 625, 68),
    "orin-nano-super": _gpu("8 GB", "MAXN SUPER", 1024, 1020, 102),
    "orin-nx": _gpu("16 GB", "MAXN", 1024, 918, 102.4),
    "agx-orin": _gpu("64 GB", "MAXN", 2048, 1300, 204.8),
}
_ON_AN_ORIN = Hosting(host_slowdown=3)  # assumed, for its Cortex-A78AE


def _jetson(name: str, boards: str, jetpack: str, tensorrt: str, sm: int, **defaults: int) -> Profile:
    summary = f"{boards}: a bundle for TensorRT {tensorrt} (JetPack {jetpack}), SM {sm}" + ", speed estimated" * (
        name in _GPUS
    )
    facts, hosting = ({"gpu": _GPUS[name]}, _ON_AN_ORIN) if name in _GPUS else ({}, None)
    return Profile(f"jetson-{name}", "trt", summary, {"tensorrt": tensorrt, "sm": sm, **defaults}, facts, hosting)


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

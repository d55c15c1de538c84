"""What the devices with a Myriad X have."""

from collections.abc import Mapping
from typing import Any

# What the firmware leaves of the chip's 512 MiB, as each device reports it.
STICK_MB = 522
OAK_MB = 357
# An OAK's colour camera at 1080p. Its pools of raw, converted and scaled frames are an estimate.
CAMERA_MB = 80
STEREO_MB = 30  # likewise, for two mono cameras at 720p with their rectified frames and the depth
SHAVES = 16
SHAVES_BESIDE_A_CAMERA = 13
CROPPING_SHAVES, STEREO_SHAVES = 1, 2  # of those: ImageManip; StereoDepth and the spatial calculator
OAK_FACTS = {"memory_mb": OAK_MB, "camera": True}  # for a profile
STICK_FACTS = {"memory_mb": STICK_MB}
# Megabytes a second from a camera, as Luxonis measured them: 2.6 Gbit/s and 797 Mbit/s.
USB_3, ETHERNET = ("USB 3", 325), ("Gigabit Ethernet", 100)


def free_shaves(device: Mapping[str, Any], stereo: bool) -> int:
    """For an application's networks, on a device with these facts."""
    return SHAVES_BESIDE_A_CAMERA - CROPPING_SHAVES - STEREO_SHAVES * stereo if device.get("camera") else SHAVES

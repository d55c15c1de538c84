"""What the devices with a Myriad X have."""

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

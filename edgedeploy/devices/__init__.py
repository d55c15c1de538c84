"""Running, timing and flashing builds on devices, through the drivers of the device families."""

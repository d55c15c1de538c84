"""Opens a build and runs it, on the CPU or on a device."""

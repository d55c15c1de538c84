"""What a build promises to the code around it: its ports, its manifest, and the families of devices."""

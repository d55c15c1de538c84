"""What the devices with a Myriad X have in common."""

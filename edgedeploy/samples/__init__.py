"""The data that a build is verified and calibrated on."""

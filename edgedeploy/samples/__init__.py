"""The data that a build is verified and calibrated on."""

from edgedeploy.samples.load import Sample, Samples, load_samples

__all__ = ["Sample", "Samples", "load_samples"]

"""NonMaxSuppression, and the run-time lengths around it, on devices that need fixed shapes."""

from edgedeploy.detection.lower import Detections, lower_detections

__all__ = ["Detections", "lower_detections"]

"""Runs vendor code in other processes, and other Pythons, where it can hang or abort without harm."""

from edgedeploy.support.workers.client import Worker, WorkerFailure, stop_workers

__all__ = ["Worker", "WorkerFailure", "stop_workers"]

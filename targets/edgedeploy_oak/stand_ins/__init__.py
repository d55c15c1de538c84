"""Runs a depthai 3 program with no OAK, for `edgedeploy simulate`. It imports nothing of edgedeploy.

depthai's own nodes run on the host wherever they can. Only the device, its cameras, stereo, the network and Script have
stand-ins, and no call searches for a device.
"""

import os

# depthai reads these as it is imported.
os.environ.update(DEPTHAI_TELEMETRY="0", DEPTHAI_DISABLE_CRASHDUMP_COLLECTION="1")
os.environ.setdefault("DEPTHAI_LEVEL", "error")

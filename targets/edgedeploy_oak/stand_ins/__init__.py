"""Runs a depthai 3 program with no OAK, for `edgedeploy simulate`. It imports nothing of edgedeploy.

depthai's own nodes run on the host wherever they can. Only the device, its cameras, stereo, the network and Script have
stand-ins, and no call searches for a device.
"""

"""Ways around the faults of OpenVINO 2022.1 and its Myriad compiler."""

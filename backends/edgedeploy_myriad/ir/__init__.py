"""OpenVINO's IR as a source, for any target; and Caffe, which Model Optimizer turns into one."""

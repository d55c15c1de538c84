source:
  path: saved_model
  op_libraries: [point_ops.so]
custom_ops: [gather_point.py] # QueryBallPoint and GroupPoint are built in
samples: sample.npz

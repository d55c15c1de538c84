models:
  faces:
    source: ../downloads/faces.tflite
    preset: blazeface
    track: true
  mesh:
    source: ../downloads/mesh.tflite
    preset: facemesh              # its crop is a square of 1.5 times the box, turned until the eyes are level
    crops: {of: faces, max: 8}
samples: ../downloads/photos

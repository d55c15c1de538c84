source: ../downloads/faces.tflite
preset: blazeface
track: true     # each person keeps a number from frame to frame
locate: true    # and gets a position in metres
samples: ../downloads/photos

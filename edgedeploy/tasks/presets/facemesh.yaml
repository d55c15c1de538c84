summary: MediaPipe's 468 landmarks of one face
image: {color: rgb, scale: 255, antialias: false}
size: [192, 192]
outputs: {points: [1404], presence: [1]}
task:
  kind: keypoints
  keypoints: points
  keypoint_format: xyz
  keypoint_units: pixels
  score: {output: presence, activation: sigmoid}
crops: {scale: 1.5, square: true, align: [0, 1]}

summary: MoveNet's 17 keypoints of one person, Lightning and Thunder
image: {color: rgb, resize: letterbox, antialias: false}
size: [192, 192]
outputs: {points: [17, 3]}
task: {kind: keypoints, keypoints: points, keypoint_format: yxs, keypoint_units: shares}

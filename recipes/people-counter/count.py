"""Counts the people in a video, and says how near each came: python count.py BUILD VIDEO DEPTH"""

import sys
from collections import defaultdict

import edgedeploy

FEWEST_FRAMES = 5  # a shorter track is taken for a false detection

folder, video, depth = sys.argv[1:]
tracks = defaultdict(list)
for entry in edgedeploy.Build.open(folder).predict(video, depth=depth, min_score=0.5):
    for each in entry["detections"]:
        tracks[each["track_id"]].append(each.get("position"))

people = {number: positions for number, positions in tracks.items() if len(positions) >= FEWEST_FRAMES}
print(len(people), "people")
for number, positions in people.items():
    if distances := [each[2] for each in positions if each]:
        print(f"person {number} came as near as {min(distances):.1f} m")

"""What a model's outputs mean: boxes, classes and masks.

The files in STANDALONE go into applications as they are. So they need only NumPy, Pillow, one another and Python 3.6,
and they take a task or a frame's contract as any object with its attributes.
"""

STANDALONE = (
    "pictures.py",
    "framing.py",
    "finishing.py",
    "boxes.py",
    "tables.py",
    "decoding.py",
    "results.py",
    "drawing.py",
)

"""Prints what each of transformers' image processors saves, and what it makes of one colour. Runs under PyTorch."""

import contextlib
import json

import transformers
from PIL import Image

COLOUR = (200, 90, 30)


def described(name, **options):
    processor = getattr(transformers, name)(**options)
    pixels = processor(images=Image.new("RGB", (320, 320), COLOUR), return_tensors="pt")["pixel_values"]
    _, _, height, width = pixels.shape
    return processor.to_json_string(), pixels[0, :, height // 2, width // 2].tolist()


found = {"with an offset": described("EfficientNetImageProcessor", rescale_offset=True)}
for name in dir(transformers):
    with contextlib.suppress(Exception):  # it needs more than a picture, or gives no picture
        if name.endswith("ImageProcessor"):
            found[name] = described(name)
print(json.dumps({"colour": COLOUR, "processors": found}))

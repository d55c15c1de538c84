"""What a model's outputs mean: boxes, classes and masks."""

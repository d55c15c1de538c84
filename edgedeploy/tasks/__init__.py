"""What a model's outputs mean. Each file in kinds/ is one kind of task."""

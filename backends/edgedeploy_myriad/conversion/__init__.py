"""A conversion as Luxonis's blobconverter describes one: its flags, its model.yml, its zoos, and its server."""

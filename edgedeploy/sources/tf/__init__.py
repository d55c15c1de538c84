"""TensorFlow's side of an import. The worker loads this folder by its path, so it imports nothing from edgedeploy."""

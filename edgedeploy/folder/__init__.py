"""The build folder: its manifest, and how it is written, opened and run."""

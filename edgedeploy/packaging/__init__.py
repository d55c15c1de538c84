"""Writes a build as an application, or as another tool takes it."""

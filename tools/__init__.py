"""Commands for the project's contributors."""

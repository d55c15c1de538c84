"""Target-agnostic equivalences, a file per family. Each file here is loaded; nothing lists them."""

"""Heads: the tensors that depthai's parsers read, and what an NN Archive says of them."""

"""Bounds that turn a runaway model or recipe into a quick refusal. docs/limits.md states them."""

NODES = 500_000  # traced, after unrolling
LOOP_TRIPS = 20_000
FOLDED_BYTES = 1 << 30  # one constant that folding or a rule creates
NESTING = 24  # subgraphs and functions
YAML_ALIASES = 100
YAML_VALUES = 100_000  # after aliases are expanded
COMPILE_SECONDS = 900  # the default of the recipe's compile_timeout


LOOP_SECONDS = 20  # for one run of a loop whose length depends on the data
INPUT_ELEMENTS = 1 << 29  # 2 GiB in FP32, which no edge device has to spare
AXIS_SIZE = 2**31 - 1  # the devices index in 32 bits

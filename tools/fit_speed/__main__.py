"""Fits the speed estimates, and prints their errors. myriad.py and orin.py say what the folder holds."""

import argparse
from pathlib import Path

import numpy as np

from tools.fit_speed import myriad, orin
from tools.fit_speed.regression import Data, fit, left_out_ratios, spread


def report(title: str, data: Data) -> None:
    coefficients, ratios = fit(data, data.ms > 0), left_out_ratios(data, data.families)
    print(f"# {title}\n")
    for kind, coefficient in zip(data.priors, coefficients, strict=True):
        print(f"{kind}: {coefficient:.3g}")
    print(
        f"spread: {spread(ratios)}\n\n| Left out | Figures | Median error | Worst ratio | In the range |\n"
        + "|---" * 5
        + "|"
    )
    groups = {family: ratios[data.families == family] for family in sorted(set(data.families))}
    groups |= {"each family in turn": ratios, "each source in turn": left_out_ratios(data, data.sources)}
    for name, each in (groups | {"none": data.predicted(coefficients) / data.ms}).items():
        misses = np.maximum(each, 1 / each)
        held = np.mean(misses <= spread(ratios))
        print(f"| {name} | {len(each)} | {np.median(abs(each - 1)):.0%} | {misses.max():.1f} | {held:.0%} |")
    print()


parser = argparse.ArgumentParser("python -m tools.fit_speed", description=__doc__)
parser.add_argument("folder", type=Path, help="the published measurements")
folder = parser.parse_args().folder
report("Myriad X", myriad.read(folder))
report("Orin", orin.read(folder / "jetson"))

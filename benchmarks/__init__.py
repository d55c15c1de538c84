"""Times edgedeploy beside the stock route. Run `python -m benchmarks` on an idle machine."""

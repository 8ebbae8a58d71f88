"""Speed and accuracy beside the peers, measured in one run. See `python -m benchmarks --help`."""

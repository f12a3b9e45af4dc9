"""Benchmarks. Run each from the root, as `python3 -m bench.NAME`."""

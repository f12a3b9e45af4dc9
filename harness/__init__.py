"""Starts the real servers that the tests and the benchmarks drive."""

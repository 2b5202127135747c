"""Simulated data for the demo, tests and benchmarks. It contains no real person or place."""

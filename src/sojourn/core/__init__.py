"""Schemas, errors, geometry, time, compilation and artifacts, which every package may import."""

"""Conversion between files or data frames and Sojourn's tables."""

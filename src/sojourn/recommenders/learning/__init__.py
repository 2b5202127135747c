"""Domain-independent models that score rows of features."""

"""Task-independent user similarity and nearest-neighbour search."""

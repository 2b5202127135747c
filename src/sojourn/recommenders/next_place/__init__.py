"""Next-place recommendation."""

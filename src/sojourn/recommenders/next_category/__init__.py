"""Next-category recommendation, with the best places of each category."""

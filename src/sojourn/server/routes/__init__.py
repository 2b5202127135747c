"""HTTP routes, with one module per group of resources."""

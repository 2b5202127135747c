"""One package per recommendation task, above the shared `similarity` and `learning` packages."""

"""The HTTP server and the map page. Routes only translate between HTTP and workspace calls."""

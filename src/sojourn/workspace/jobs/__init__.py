"""Long-running work that the server starts as background jobs."""

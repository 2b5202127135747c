"""Everyone's visits in memory, as arrays that compiled code can read, kept in step with the store."""

"""The `Workspace` facade, and one module per use case."""

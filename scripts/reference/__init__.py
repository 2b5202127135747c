"""One renderer per reference page. Each yields Markdown blocks."""

"""Self-contained pages: the gallery and the report."""

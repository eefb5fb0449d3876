"""One use case a file, each returning a report."""

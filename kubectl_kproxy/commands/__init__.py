"""One verb a file, each returning a report."""

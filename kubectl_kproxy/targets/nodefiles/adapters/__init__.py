"""What a change of files means on one node: which files, which services, and what proves it."""

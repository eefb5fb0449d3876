"""The target for settings that are files on each node, reached with --via."""

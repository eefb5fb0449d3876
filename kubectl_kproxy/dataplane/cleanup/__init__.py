"""Removing the rules that proxy modes which no longer run have left on a node."""

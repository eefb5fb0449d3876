"""A model of a node's packet path, parsed from the output of its tools.

That output is untrusted. Each parser raises ValueError for text that is cut or malformed.
"""

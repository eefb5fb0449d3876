"""`make bench`: the frozen binary against kubectl by hand, in turns on the same cluster. Nothing here is a test."""

"""Evidence about one node, the one judge of it, and the table of verdicts."""

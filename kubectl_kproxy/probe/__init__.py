"""Testing Service traffic on a node, with real connections."""

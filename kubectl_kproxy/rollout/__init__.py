"""Making a change take effect, node by node, and taking it back when it does not."""

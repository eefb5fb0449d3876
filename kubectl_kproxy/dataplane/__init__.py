"""What is in a node's kernel: reading it, comparing it with the Services, and removing what old modes have left."""

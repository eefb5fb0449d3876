"""What `status` finds, and its advice."""

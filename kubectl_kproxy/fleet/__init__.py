"""`--contexts`: one command on several clusters."""

"""Text formats, read and edited in place. Nothing here knows what the settings mean."""

"""The one lifecycle of a change: open, resume, take over, undo, lock, drive, report."""

"""From what was asked and what is installed to reversible edits. Everything here is pure."""

"""Child processes: their environment, their time limits and what they report."""

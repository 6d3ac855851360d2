"""The status page: its files, and the open, read-only routes behind it."""

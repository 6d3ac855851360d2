"""Turns a requested name, and who asks for it, into a file or a rendered document."""

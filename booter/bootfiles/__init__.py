"""A requested name and who asks -> a file or a rendered document."""

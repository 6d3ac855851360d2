"""What the command runs besides the daemon."""

"""A read-only TFTP server for the boot files."""

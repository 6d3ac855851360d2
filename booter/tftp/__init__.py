"""A read-only TFTP server over bootfiles."""

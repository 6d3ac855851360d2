"""Firmware -> loader, and boot parameters -> script."""

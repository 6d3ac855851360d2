"""Reads the site file into a Site, and reports every fault in it."""

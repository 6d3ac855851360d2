"""Addresses from the site file's networks, stored in a database."""

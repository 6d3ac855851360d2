"""Reads option 82, and finds a request's rack, network and switch port from it."""

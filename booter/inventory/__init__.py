"""Decides who has which address, and which machine is which node."""

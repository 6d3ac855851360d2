"""Turns a node's NICs into the documents that it configures its network from."""

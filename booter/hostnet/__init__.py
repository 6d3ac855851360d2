"""A node's NICs -> the documents that it configures its network from."""

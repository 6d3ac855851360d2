"""Option 82 bytes -> evidence -> rack and network."""

"""HTTP: boot files for nodes, and the management API."""

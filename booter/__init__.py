"""A network boot server for routed racks. Every module is internal: see docs/architecture.md."""

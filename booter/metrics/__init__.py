"""What Prometheus scrapes. docs/monitoring.md lists it."""

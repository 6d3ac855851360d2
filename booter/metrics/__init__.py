"""What Prometheus scrapes. docs/metrics.md lists it."""

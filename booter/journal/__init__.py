"""Events -> the log, each node's progress, and counters."""

"""The management API. Each handler parses a request, calls one function and renders its result."""

"""A real server and simulated racks, all on loopback."""

"""DHCP: the wire format, the decision, the reply and the listener."""

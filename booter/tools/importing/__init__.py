"""Reads the files of other DHCP servers, and spreadsheets, for `booter import`."""

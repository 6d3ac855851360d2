"""The site file -> a Site."""

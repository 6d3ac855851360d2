"""Settings for the rest of the site, derived from its networks. Nothing here does I/O."""

"""iPXE: its loaders, and the script that boots a platform."""

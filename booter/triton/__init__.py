"""Addresses from Triton's NAPI and boot parameters from its CNAPI, in place of sdc-booter."""

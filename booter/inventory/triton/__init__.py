"""Addresses from Triton's NAPI."""

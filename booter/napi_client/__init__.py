"""Triton's NAPI over HTTP. Its JSON stops here."""

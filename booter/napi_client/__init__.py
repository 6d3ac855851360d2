"""Triton's NAPI and CNAPI over HTTP. Their answers are checked here."""

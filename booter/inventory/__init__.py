"""Who has which address: one Protocol, with a local and a Triton implementation."""

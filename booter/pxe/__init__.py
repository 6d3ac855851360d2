"""What all loaders share: firmware, URLs and placeholders."""

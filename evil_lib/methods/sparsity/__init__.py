"""Which weights take part."""

"""One report on many inputs, in each format."""

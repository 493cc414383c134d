"""vecc on one CPU core, against the libraries that its users would otherwise call."""

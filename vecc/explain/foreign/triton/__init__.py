"""Kernels that Triton compiled. Their TTIR has the names and the hints that their PTX has lost."""

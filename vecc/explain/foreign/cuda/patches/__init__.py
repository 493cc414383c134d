"""Patches that widen a kernel's accesses and are right for all arguments: writing them, and checking them."""

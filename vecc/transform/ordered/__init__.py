"""Rewrites of updates whose order matters: scans and other recurrences, and scatters."""

"""What the accesses of another compiler's kernel waste, from its code alone. `collect.py` lists the finders."""

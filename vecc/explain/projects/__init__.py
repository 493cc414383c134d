"""Many inputs at once: finding them, explaining each in a process of its own, and one report on them all."""

"""What a stage does, in numbers at the typical sizes, which are the same however the program spells it.

`motion.py` finds how each index moves with each variable, and `bodies.py` lists a stage's accesses and arithmetic.
`placed.py` puts those inside a candidate's loops, and `footprints.py` says what any part of the loops touches.
"""

"""The loops of each stage: as the program says, or else automatically.

`scheduler.py` takes a `StagedProgram`, and gives a `Nest` for each stage and variant. The search in `auto/` only
writes directives. `directives/` applies and checks those just as it does a program's own.
"""

"""From scheduled stages to kernels. `vecc.driver` lists the passes in order for each target.

The folders, in the order that a kernel meets them: `nests` builds the loops, `edges` sets tails and clamped edges
apart, `grid` replaces parallel loops by their indices, `lanes` writes out vector loops, `windows` shares work among
neighbouring points, `memory` chooses loads and stores, `gpu` or `cpu` fits the arithmetic to the machine's registers,
and `finish` tidies up.

A "formula" is an expression of the pipeline's arguments alone, so the launcher can evaluate it.
"""

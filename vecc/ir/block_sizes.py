"""The sizes of blocks and grids that a schedule leaves open. Lowering gives them, and the search predicts by them."""

USUAL_THREADS, USUAL_ROW_THREADS, MOST_STRIDING_THREADS = 256, 128, 512
FEWEST_SIDE_BY_SIDE = 8
"""Enough threads to keep even a short row coalesced."""
MOST_STRIDING_BLOCKS = 2048
"""Enough to fill any GPU a few times over."""

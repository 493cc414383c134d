import numpy as np

from vecc.cost.measure.spans import spanned_sectors


def test_each_stretch_spans_its_own_lowest_and_highest_sector():
    rng = np.random.default_rng(0)
    time, sector = rng.integers(0, 90, 60), rng.integers(0, 1000, 60)
    starts, ends = np.sort(rng.integers(0, 100, (2, 300)), axis=0)
    inside = [sector[(start <= time) & (time <= end)] for start, end in zip(starts, ends, strict=True)]
    wanted = [np.ptp(each) + 1 if len(each) else 0 for each in inside]
    assert spanned_sectors(time, sector, starts, ends).tolist() == wanted

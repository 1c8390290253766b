"""Keeps one absurd value from ruling a running sum for ever."""

import numpy as np

from driftline.models.numeric.arrays import Floats


def scales(sizes: Floats, largest: float, factor: float) -> tuple[Floats, float]:
    """What to multiply each size by, so that it is at most `factor` times the largest before it; and the new largest.

    The limit rises with each size that reaches it, so a lasting change gets through after a few values.
    """
    limited = sizes.copy()
    while True:
        before = np.maximum.accumulate(np.append(largest, limited))
        limits = factor * before[:-1]
        if not len(over := np.flatnonzero((limited > limits) & (limits > 0))):
            return np.divide(limited, sizes, out=np.ones(len(sizes)), where=limited < sizes), float(
                before[-1]
            )
        limited[over[0]] = limits[over[0]]

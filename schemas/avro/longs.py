"""Avro's integers of varying length, for the compiled readers. A position past `end` means that one is cut short."""

import numpy as np
from numpy.typing import NDArray

from driftline.models.numeric.jit import inlined

Bytes = NDArray[np.uint8]


@inlined
def read_long(data: Bytes, at: int, end: int) -> tuple[int, int]:
    bits = shift = 0
    while at < end and shift < 63:
        bits |= (data[at] & 0x7F) << shift
        at, shift = at + 1, shift + 7
        if data[at - 1] < 0x80:
            return (bits >> 1) ^ -(bits & 1), at
    return 0, end + 1

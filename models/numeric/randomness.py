"""Random numbers inside kernels: SplitMix64, whose whole state is one word that a snapshot can hold."""

import math

import numpy as np

from driftline.models.numeric.arrays import Floats, Keys
from driftline.models.numeric.jit import kernel


def new_generator(seed: int) -> Keys:
    return np.array([seed % 2**64], np.uint64)


@kernel
def uniform(generator: Keys) -> float:
    """From 0 up to, but not including, 1."""
    generator[0] += np.uint64(0x9E3779B97F4A7C15)
    bits = generator[0]
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53


@kernel
def normal(generator: Keys) -> float:
    radius = math.sqrt(-2.0 * math.log(1.0 - uniform(generator)))
    return radius * math.cos(2.0 * math.pi * uniform(generator))


@kernel
def _fill_normal(generator: Keys, values: Floats) -> None:
    for i in range(len(values)):
        values[i] = normal(generator)


def normals(generator: Keys, *shape: int) -> Floats:
    values = np.empty(math.prod(shape))
    _fill_normal(generator, values)
    return values.reshape(shape)

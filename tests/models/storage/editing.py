"""Seeded edits of a stored tree. Packing an edited tree gives it a correct checksum."""

import random
from copy import deepcopy

import numpy as np

_VALUES = [None, True, -1, 0, 1, 7, 2**31, 2**70, 0.5, -1e308, float("nan"), "", "text", [], [1], {}]
_NUMBERS = [-1, 0, 1, 2, 17, 1_000, 2**31 - 1, -(2**62), 2**63 - 1]
_REALS = [np.nan, np.inf, -1.0, 0.0, 2.0, 1e-38, 3e38, -3e38, 1e308]


def edited(tree, count, seed=0):
    """`count` pairs of a description and a copy of the tree with one edit. Each value gets its turn."""
    chance, paths = random.Random(seed), list(_paths(tree))
    chance.shuffle(paths)
    for turn in range(count):
        *parents, last = path = paths[turn % len(paths)]
        copy = parent = deepcopy(tree)
        for step in parents:
            parent = parent[step]
        if chance.random() < 0.05:
            del parent[last]
            yield f"{path} removed", copy
        else:
            parent[last] = _changed(parent[last], chance)
            yield f"{path} = {parent[last]!r:.200}", copy


def _paths(node, path=()):
    children = (
        node.items() if isinstance(node, dict) else enumerate(node[:3]) if isinstance(node, list) else ()
    )
    for step, child in children:
        yield (*path, step)
        yield from _paths(child, (*path, step))


def _changed(value, chance):
    if chance.random() < 0.8:
        if isinstance(value, np.ndarray) and value.ndim:
            return (
                _with_other_cells(value, chance)
                if value.size and chance.random() < 0.7
                else _reshaped(value, chance)
            )
        if isinstance(value, list) and value:
            return chance.choice([value[:-1], value + value[-1:], value[::-1]])
        if type(value) is int:
            return chance.choice([value - 1, value + 1, 2 * value, value // 2, *_NUMBERS])
    return chance.choice(_VALUES)


def _reshaped(array, chance):
    axis = chance.randrange(array.ndim)
    places = range(array.shape[axis])
    options = [
        array.take(np.array(kept, int), axis) for kept in (places[:-1], places[:0], [*places, *places])
    ]
    options += [array.ravel(), array[None], array.T, np.zeros(array.shape, np.int8)]
    return chance.choice(options)


def _with_other_cells(array, chance):
    array = array.copy()
    cells = array
    while cells.dtype.names:
        cells = cells[chance.choice(cells.dtype.names)]
    place = ... if chance.random() < 0.4 else tuple(map(chance.randrange, cells.shape))
    with np.errstate(over="ignore"):
        cells[place] = np.array(chance.choice(_REALS if cells.dtype.kind == "f" else _NUMBERS)).astype(
            cells.dtype
        )
    return array

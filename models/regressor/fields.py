"""A row's fields as they came, each under one of the encoder's inputs.

A text field has one input, or several that are one-hot. The first stands for the field, and `predicting` gives it the
mean label of the row's category. A set has one input, which gets the mean label of its members.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from driftline.models.inputs.rows import cell_identity, is_member
from driftline.models.inputs.vocabulary import CATEGORY, WHOLE_SET, find_slot
from driftline.models.numeric.arrays import Floats, Floats32, Ints, Keys
from driftline.models.numeric.jit import inlined, inner_kernel

LARGEST_VALUE, MISSING = 1e37, -(2.0**124)
KEY, IDENTITY, INPUT = range(3)  # of a category. Only a member needs the last.
MOST_MEMBERS = 1_024  # of a row
_BIN_SHIFT = np.uint64(48)  # keeps 4 bits of the mantissa: each whole number up to 32 has a bin of its own
_KNEE, _LARGEST_INPUT = 1.5, 100.0
_identity, _is_member = inlined(cell_identity), inlined(is_member)


class Fields(NamedTuple):
    names: Keys  # per input, the key of its field
    slots: Ints  # a hash table from such a key to the field's first input, or -1
    text_inputs: Ints  # those first inputs, for text and sets
    inputs: Floats32  # per input, for the layers. This and the rest are of the row in hand.
    values: Floats32  # per input, for the trees: unscaled, so that a threshold keeps its meaning
    categories: Keys  # [input, KEY or IDENTITY]; 0 if there is none. A number's category is its bin.
    members: Keys  # [member, KEY, IDENTITY or INPUT]

    @classmethod
    def of(cls, input_keys: Keys) -> Self:
        kinds, count = input_keys & CATEGORY, len(input_keys)
        names = np.where((kinds == 0) | (kinds == WHOLE_SET), input_keys, input_keys | CATEGORY)
        firsts, slots = np.sort(np.unique(names, return_index=True)[1]), np.full(2 << count.bit_length(), -1)
        for first in firsts:
            slots[find_slot(slots, names, names[first])] = first
        inputs, values = np.zeros((2, count), np.float32)
        categories, members = np.zeros((count, 2), np.uint64), np.zeros((MOST_MEMBERS, 3), np.uint64)
        return cls(names, slots, firsts[kinds[firsts] > 0], inputs, values, categories, members)


@inner_kernel
def soften(value: float) -> float:
    """Beyond the knee it grows as the square root, so that a long tail does not drown the rest."""
    value = min(max(value, -_LARGEST_INPUT), _LARGEST_INPUT)
    return value / math.sqrt(math.sqrt(1.0 + value * value * _KNEE**-2))


@inner_kernel
def mixed(left: np.uint64, right: np.uint64) -> np.uint64:
    """A key for the pair. It is never 0."""
    spread = (left ^ (left >> np.uint64(31))) * np.uint64(0xBF58476D1CE4E5B9) + right
    spread = (spread ^ (spread >> np.uint64(29))) * np.uint64(0x94D049BB133111EB)
    return (spread ^ (spread >> np.uint64(32))) | np.uint64(1)


@inner_kernel
def field_of(fields: Fields, column: int) -> int:
    """The first input of this input's field."""
    return int(fields.slots[find_slot(fields.slots, fields.names, fields.names[column])])


@inner_kernel
def read_fields(fields: Fields, scaled: Floats32, keys: Keys, values: Floats) -> int:
    """From the encoder's inputs and the row's cells. Returns the number of members."""
    categories, members = fields.categories, 0
    for i in range(len(scaled)):
        value = min(max(scaled[i], np.float32(-_LARGEST_INPUT)), np.float32(_LARGEST_INPUT))
        fields.inputs[i] = value / np.sqrt(np.sqrt(np.float32(1.0) + value * value * np.float32(_KNEE**-2)))
    for i in range(len(scaled)):
        fields.values[i] = scaled[i] if fields.names[i] & CATEGORY else MISSING
        categories[i, KEY] = categories[i, IDENTITY] = 0
    for cell in range(len(keys)):
        key, value = keys[cell], np.float64(values[cell])
        is_member, name = _is_member(key, value), key | CATEGORY if key & CATEGORY else key
        i = fields.slots[
            find_slot(fields.slots, fields.names, key & ~CATEGORY | WHOLE_SET if is_member else name)
        ]
        if i < 0 or not math.isfinite(value):
            continue
        if not key & CATEGORY:
            fields.values[i] = min(max(value, -LARGEST_VALUE), LARGEST_VALUE)
            categories[i, KEY] = categories[i, IDENTITY] = mixed(key, value.view(np.uint64) >> _BIN_SHIFT)
        elif not is_member and key > categories[i, KEY]:
            categories[i, KEY], categories[i, IDENTITY] = key, _identity(key, value)
        elif is_member and members < MOST_MEMBERS:
            member = fields.members[members]
            member[KEY] = member[IDENTITY] = mixed(fields.names[i], _identity(key, value))
            member[INPUT] = i
            members += 1
    return members

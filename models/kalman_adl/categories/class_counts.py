"""Naive Bayes for the members of a set, which learns a rare word from fewer labels than its filter does.

A member counts the labels of each class that it has had. With n of the class, N in all and the class's prior π,

    evidence = log((n/π + 1) / (N + 1))

A member has no recent error, so its counts take that place in the table. They fade as its filters do.
"""

import math

import numpy as np

from driftline.models.base.steps import NOT_REVISED
from driftline.models.kalman_adl.categories.columns import PACE, PRIOR, Column
from driftline.models.kalman_adl.categories.filters import ONE, TINY
from driftline.models.kalman_adl.categories.members import member_scale
from driftline.models.kalman_adl.categories.table import ABSENT, PRECISION, RECENT_ERROR, CategoryTable
from driftline.models.numeric.arrays import Floats32, Records
from driftline.models.numeric.jit import inner_kernel

_COUNTS = RECENT_ERROR


@inner_kernel
def sum_evidence(table: CategoryTable, members: Records, prior: Floats32, evidence: Floats32) -> None:
    """Fill in the set's evidence for each class. The denominators are the same for all, and are left out."""
    scale = member_scale(members)
    for c in range(len(evidence)):
        rarity, product, logs = 1.0 / max(prior[c], 1e-6), 1.0, 0.0
        for n in range(len(members)):
            if members[n].entry != ABSENT:
                product *= 1.0 + rarity * abs(table.filters[members[n].entry, _COUNTS, c])
                if product > 1e200:  # logarithms are slow, so one serves many members
                    product, logs = 1.0, logs + math.log(product)
        evidence[c] = scale * (logs + math.log(product))
    top = evidence[0]
    for c in range(len(evidence)):
        top = max(top, evidence[c])
    for c in range(len(evidence)):
        evidence[c] -= top


@inner_kernel
def count_class(column: Column, table: CategoryTable, members: Records, label: int, previous: int) -> None:
    """`previous` is NOT_REVISED, or the class that the label replaces."""
    filters, noise = table.filters, np.float32(column.parameters[PACE] * column.parameters[PRIOR])
    for n in range(len(members)):
        entry = members[n].entry
        if entry == ABSENT:
            continue
        if previous == NOT_REVISED:
            precision = TINY
            for c in range(filters.shape[2]):
                precision = max(precision, filters[entry, PRECISION, c])
            kept = ONE / (ONE + noise * precision)
            for c in range(filters.shape[2]):
                filters[entry, _COUNTS, c] = kept * filters[entry, _COUNTS, c] + TINY
        else:
            filters[entry, _COUNTS, previous] = max(filters[entry, _COUNTS, previous] - ONE, TINY)
        filters[entry, _COUNTS, label] += ONE

"""Takes the labels of some ranges of time away from the rows that wait."""

from collections.abc import Sequence

import numpy as np

from driftline.models.numeric.arrays import Flags, Ints, Records
from driftline.pipeline.core.join.index import NONE, SETTLED, WAITING
from driftline.pipeline.core.join.rules import apply_rules
from driftline.pipeline.core.join.store.sealed import Sealed
from driftline.pipeline.core.join.store.store import Store
from driftline.pipeline.core.join.store.table import BY_DRAW
from driftline.pipeline.core.join.stream_time import MAX_STREAM_TIME
from driftline.pipeline.core.settings import TimeRange


def lines_of(ranges: Sequence[TimeRange]) -> Ints:
    return np.array(ranges, np.int64).reshape(-1, 2)


def fetch_labelled(store: Store, ranges: Sequence[TimeRange]) -> None:
    """The cold entries that have had a label in these ranges."""
    if ranges:
        pages = (store.pages["queue"] != SETTLED) & (store.pages["order"] != BY_DRAW)
        store.fetch_where(pages, lambda entries: _had_label(store, entries, ranges))


def ignore_labels(store: Store, ranges: Sequence[TimeRange]) -> tuple[int, Sealed]:
    """For good. Gives their number, and the rows that the models had learned with one, as they were before."""
    fetch_labelled(store, ranges)
    entries = store.index.entries
    slots = store.slots()
    slots = slots[(entries["queue"][slots] != SETTLED) & _had_label(store, entries, ranges)[slots]]
    count = np.count_nonzero((entries["label"][slots] != NONE) & ~entries["is_ignored"][slots])
    # A rewind takes them out of the models too.
    learned = entries["learned"][slots]
    is_learned = (learned != store.rules.default_label) & (learned != entries["revised"][slots])
    slots = slots[(entries["queue"][slots] == WAITING) & is_learned]
    before = store.copy(slots[np.argsort(entries["number"][slots])])
    entries["learned"][slots], entries["home"][slots] = entries["revised"][slots], NONE
    apply_rules(store.index, store.rules._replace(ignored=lines_of(ranges)), MAX_STREAM_TIME)
    return int(count), before


def _had_label(store: Store, entries: Records, ranges: Sequence[TimeRange]) -> Flags:
    is_in_range = np.zeros(len(entries), bool)
    for first, last in ranges:
        is_in_range |= (first <= entries["label_time"]) & (entries["label_time"] <= last)
    is_own = (entries["learned"] != NONE) & (entries["learned"] != store.rules.default_label)
    return np.asarray(is_in_range & ((entries["label"] != NONE) | is_own))

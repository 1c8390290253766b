"""The waiting rows and labels by the time at which each is due, as a binary heap of their slots.

Order of arrival would not do: one row that is dated ten years ahead would keep all later ones from expiring.
"""

from driftline.models.numeric.jit import inlined
from driftline.pipeline.core.join.index import JoinIndex


@inlined
def is_due(index: JoinIndex, now: int) -> bool:
    """Whether the time of the first entry, `index.heap[0]`, has passed."""
    return bool(index.heap_size[0] > 0 and index.entries[index.heap[0]]["due"] < now)


@inlined
def schedule(index: JoinIndex, slot: int) -> None:
    index.heap_size[0] += 1
    _place(index, slot, index.heap_size[0] - 1)


@inlined
def unschedule(index: JoinIndex, slot: int) -> None:
    index.heap_size[0] -= 1
    last = index.heap[index.heap_size[0]]
    if last != slot:
        _place(index, int(last), int(index.entries[slot]["heap_position"]))


@inlined
def _place(index: JoinIndex, slot: int, position: int) -> None:
    """Fill a vacant position with the slot, moving it up or down as far as it belongs."""
    heap, size = index.heap, index.heap_size[0]
    while position > 0 and _precedes(index, slot, heap[(position - 1) // 2]):
        _put(index, heap[(position - 1) // 2], position)
        position = (position - 1) // 2
    while 2 * position + 1 < size:
        child = 2 * position + 1
        if child + 1 < size and _precedes(index, heap[child + 1], heap[child]):
            child += 1
        if not _precedes(index, heap[child], slot):
            break
        _put(index, heap[child], position)
        position = child
    _put(index, slot, position)


@inlined
def _put(index: JoinIndex, slot: int, position: int) -> None:
    index.heap[position] = slot
    index.entries[slot]["heap_position"] = position


@inlined
def _precedes(index: JoinIndex, slot: int, other: int) -> bool:
    one, two = index.entries[slot], index.entries[other]
    if one["due"] != two["due"]:
        return bool(one["due"] < two["due"])
    if one["number"] != two["number"]:
        return bool(one["number"] < two["number"])
    return bool(one["id"] < two["id"])

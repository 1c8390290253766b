"""A boolean is the number 0 or 1, but many tools write it as text, which is a category. So a field can come both ways.

A reader that meets such text gives the feature a mark among its aliases, and a model then gets the form it has learned.
"""

from itertools import filterfalse

import numpy as np

from driftline.models.inputs.rows import CATEGORY_MASK, Rows, category_cell
from driftline.models.numeric.arrays import Keys

_NUMBERS, _PAIRS = (None, None), (("f", "t"), ("false", "true"), ("False", "True"), ("FALSE", "TRUE"))
_BY_MARK = {f"\0{pair[1]}": pair for pair in _PAIRS}  # no field has such a name
MARKS = {text: mark for mark, pair in _BY_MARK.items() for text in pair}
_BY_CATEGORY = {category_cell(0, text)[0]: pair for pair in _PAIRS for text in pair}
_CATEGORIES, _MASK = np.array(list(_BY_CATEGORY), np.uint64)[:, None], np.uint64(CATEGORY_MASK)


def with_known_booleans(rows: Rows, inputs: Keys) -> Rows:
    """Without the marks. `inputs` are the keys of the numbers and the categories that a model has learned."""
    spelled = set((inputs[(inputs & _MASK == _CATEGORIES).any(axis=0)] & ~_MASK).tolist())
    if not (rows.aliases or spelled):
        return rows
    marked = {key: min(marks) for key, names in rows.aliases.items() if (marks := _BY_MARK.keys() & names)}
    others = {
        key: rest for key, names in rows.aliases.items() if (rest := [*filterfalse(_BY_MARK.get, names)])
    }
    keys, values, owners = rows.keys.copy(), rows.values.copy(), rows.keys & ~_MASK
    texts = None if rows.texts is None else rows.texts.copy()
    for key in spelled | marked.keys():
        learned = (inputs[inputs & ~_MASK == key] & _MASK).tolist()
        if len(pairs := set(map(_BY_CATEGORY.get, learned))) != 1:
            continue  # the feature is new, or such text is one of its categories among others
        # Some learners keep one key for all of a feature's categories. Then the spelling is taken to be the reader's.
        new = pairs.pop() or (_NUMBERS if 0 in learned else _BY_MARK[marked[key]])
        own = np.flatnonzero(owners == key)
        for old in (_NUMBERS, *_PAIRS) if key in spelled or new is _NUMBERS else [_NUMBERS]:
            for number in () if old is new else (0, 1):
                before, after = _cell(key, number, old[number]), _cell(key, number, new[number])
                if len(cells := own[(keys[own] == before[0]) & (values[own] == before[1])]):
                    keys[cells], values[cells] = after
                    if texts is not None:
                        texts[cells] = new[number]
    return Rows(rows.starts, keys, values, rows.names, texts, others)


def _cell(feature: int, number: int, text: str | None) -> tuple[int, float]:
    return category_cell(feature, text) if text else (feature, number)

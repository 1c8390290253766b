"""A boolean is the number 0 or 1, but many tools write it as text, which is a category. So a field can come both ways.

A reader that meets such text gives the feature a mark among its aliases, and a model then gets the form it has learned.
"""

import numpy as np

from driftline.models.inputs.rows import CATEGORY_MASK, Rows, category_cell
from driftline.models.numeric.arrays import Keys

_PAIRS = ("f", "t"), ("false", "true"), ("False", "True"), ("FALSE", "TRUE")
_BY_MARK = {f"\0{pair[1]}": pair for pair in _PAIRS}  # no field has such a name
MARKS = {text: mark for mark, pair in _BY_MARK.items() for text in pair}


def with_known_booleans(rows: Rows, inputs: Keys) -> Rows:
    """Without the marks. `inputs` are the keys of the numbers and the categories that a model has learned."""
    if not rows.aliases:
        return rows
    keys, values, others = rows.keys.copy(), rows.values.copy(), {}
    texts = None if rows.texts is None else rows.texts.copy()
    for key, names in rows.aliases.items():
        if rest := [name for name in names if name not in _BY_MARK]:
            others[key] = rest
        if len(rest) == len(names) or not len(own := inputs[inputs & ~np.uint64(CATEGORY_MASK) == key]):
            continue
        for pair in _PAIRS if key in own else [_BY_MARK[min(_BY_MARK.keys() & names)]]:
            for number, text in enumerate(pair):
                forms = (key, number, None), (*category_cell(key, text), text)
                old, new = forms[::-1] if key in own else forms
                cells = np.flatnonzero((keys == old[0]) & (values == old[1]))
                keys[cells], values[cells] = new[:2]
                if texts is not None:
                    texts[cells] = new[2]
    return Rows(rows.starts, keys, values, rows.names, texts, others)

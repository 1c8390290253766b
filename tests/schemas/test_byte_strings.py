"""Each operation against the same on lists of bytes."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from driftline.schemas.byte_strings import ByteStrings, joined

pytestmark = pytest.mark.checked

SIZE = st.integers(0, 9)


@given(
    st.lists(st.tuples(st.binary(max_size=8), st.binary(max_size=70), st.booleans(), SIZE, SIZE), max_size=6)
)
def test_a_column_acts_as_a_list_would(rows):
    ones, others, flags, lengths, skips = ([row[at] for row in rows] for at in range(5))
    one, other, is_set = ByteStrings.of(ones), ByteStrings.of(others[::-1])[::-1], np.array(flags, bool)

    assert [other[at] for at in range(len(rows))] == others
    assert list(joined(one, b"-", other)) == [a + b"-" + b for a, b in zip(ones, others, strict=True)]
    assert list(ByteStrings.concatenate([other, one])) == others + ones
    kept = [text * flag for text, flag in zip(others, flags, strict=True)]
    assert list(other.where(is_set)) == list(other[is_set].spread(is_set)) == kept
    assert list(other.cut(np.array(lengths, int), np.array(skips, int))) == [
        text[skip:][:length] for text, length, skip in zip(others, lengths, skips, strict=True)
    ]
    half = len(rows) // 2
    grouped = other.where(is_set).grouped(np.array([0, half, len(rows)]))
    assert list(grouped) == [b"".join(kept[:half]), b"".join(kept[half:])]
    assert list(ByteStrings.of_lines(one.lines(np.float32, 2))) == [text.ljust(8, b"\0") for text in ones]

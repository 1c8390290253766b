"""The words of a text and the items of a set, as cells."""

import numpy as np
import pytest

from driftline.models.inputs.rows import MAX_ROW_MEMBERS, category_cell, feature_key, is_member
from driftline.models.inputs.tables import rows_of
from driftline.models.inputs.words import MAX_MEMBERS, words_of


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Refund the REFUND, now!", ["refund", "the", "now"]),
        ("Action|Sci-Fi", ["action", "sci", "fi"]),
        ("Große ＦＥＨＬＥＲ cafe\u0301", ["grosse", "fehler", "café"]),
        ("Возврат денег 😡", ["возврат", "денег", "😡"]),
        ("😡👎", ["😡", "👎"]),
        ("पैसे वापस", ["पैसे", "वापस"]),
        ("退款了iPhone", ["退款", "款了", "退", "款", "了", "iphone"]),
        ("คืนเงิน", ["คื", "ืน", "นเ", "เง", "งิ", "ิน"]),
        *(
            (whole, [])
            for whole in ("blue-collar", "a@b.org", " padded ", "2026-03-01 09:00", "1,234.5", "北京")
        ),
    ],
)
def test_the_words_of_a_text(text, words):
    assert words_of(text) == words


def test_a_text_keeps_its_category_and_a_set_has_only_members():
    rows = rows_of([{"note": "Late fee", "x": -2.0}, {}, {"tags": ["A b", "", "c", "c"]}], True)
    members = is_member(rows.keys, rows.values)
    assert rows.starts.tolist() == [0, 4, 4, 8]
    assert rows.texts[members].tolist() == ["late", "fee", "A b", "c"]
    key, value = category_cell(feature_key("note"), "late")
    assert (rows.keys[2], rows.values[2]) == (key, -value)
    assert (rows.keys[0], rows.values[0]) == category_cell(feature_key("note"), "Late fee")
    assert rows.records() == [{"note": "Late fee", "x": -2.0}, {}, {"tags": ["A b", "", "c", "c"]}]


def test_the_members_of_a_field_and_of_a_row_are_bounded():
    text = " ".join(f"w{number}" for number in range(200_000))
    assert len(rows_of([{"text": text}]).keys) == 1 + MAX_MEMBERS
    wide = {f"f{number}": text.split()[:1_000] for number in range(20)}
    rows = rows_of([wide, dict(reversed(wide.items()))])
    assert np.diff(rows.starts).tolist() == [MAX_ROW_MEMBERS] * 2
    assert rows[:1].keys.tolist() == rows[1:].keys.tolist()


def test_a_model_that_learned_a_list_by_position_goes_on_so():
    rows = rows_of([{"tags": ["a", None, "b", "a"]}, {"tags": ["b"]}])
    by_position = rows_of([{"tags.0": "a", "tags.2": "b", "tags.3": "a"}, {"tags.0": "b"}])
    renamed = rows.named_as(by_position.keys)
    present = np.isfinite(renamed.values)
    assert renamed.keys[present].tolist() == by_position.keys.tolist()
    assert renamed.values[present].tolist() == by_position.values.tolist()
    assert rows.named_as(np.zeros(0, np.uint64)).keys.tolist() == rows.keys.tolist()

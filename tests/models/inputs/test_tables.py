"""The public methods on arrays."""

from datetime import date, datetime

import numpy as np
import pytest

from driftline.models import SGDMLP
from driftline.models.base.registry import learner_from_snapshot
from driftline.models.errors import BadInputError
from driftline.models.inputs.rows import Rows
from driftline.models.inputs.selection import FeatureSelection
from driftline.models.inputs.tables import Tables, predict_then_learn
from tests.models.streams import plane, play
from tests.schemas.support import cells, cells_of, mapped

FEATURES, LABELS = plane(600, width=3)


class Frame:
    """The little of a data frame that pandas and Polars share."""

    def __init__(self, **columns):
        self.columns, self._cells = list(columns), np.column_stack(list(columns.values()))

    def __array__(self, dtype=None, copy=None):
        return self._cells


def test_partial_fit_is_predict_then_learn_however_it_is_split():
    whole, split, played = SGDMLP().partial_fit(FEATURES, LABELS), SGDMLP(), SGDMLP()
    split.partial_fit(FEATURES[:1], LABELS[:1]).partial_fit(FEATURES[1:].tolist(), LABELS[1:, None])
    play(played, FEATURES, LABELS)
    for other in (split, played):
        np.testing.assert_array_equal(other.predict_proba(FEATURES), whole.predict_proba(FEATURES))


@pytest.mark.parametrize(
    ("pair", "names"),
    [
        ((10, 9), ["10", "9"]),
        ((True, False), ["true", "false"]),
        ((2.5, 1.0), ["2.5", "1"]),
        (("1", "01"), ["1", "01"]),
    ],
)
def test_labels_come_back_as_they_were_given(pair, names):
    labels = np.array(pair)[LABELS ^ LABELS[0]]
    learner = learner_from_snapshot(SGDMLP().partial_fit(FEATURES, labels).snapshot())
    predicted = learner.predict(FEATURES)
    assert predicted.dtype == labels.dtype and (predicted == labels).mean() > 0.95
    assert learner.classes == names and learner.classes_.tolist() == sorted(pair)
    assert (learner.classes_[learner.predict_proba(FEATURES).argmax(axis=1)] == predicted).all()


def test_before_any_label_the_answers_are_empty():
    assert SGDMLP().predict(FEATURES[:2]).tolist() == [None, None]
    assert SGDMLP().predict_proba(FEATURES[:2]).shape == (2, 0)


def test_no_rows_give_no_answers():
    learner = SGDMLP().partial_fit(FEATURES[:0], []).partial_fit(FEATURES, LABELS)
    assert learner.predict(FEATURES[:0]).shape == (0,) and learner.predict_proba([]).shape == (0, 2)


def test_text_and_missing_values_mix_with_numbers():
    rows = [[x, "up" if y > 0 else "down", None if z > 0 else np.nan] for x, y, z in FEATURES.tolist()]
    labels = FEATURES[:, 0] + np.sign(FEATURES[:, 1]) > 0
    from_lists, from_objects = (
        SGDMLP().partial_fit(table, labels) for table in (rows, np.array(rows, object))
    )
    assert (from_lists.predict(rows) == labels).mean() > 0.95
    np.testing.assert_array_equal(from_lists.predict_proba(rows), from_objects.predict_proba(rows))


def test_a_frames_columns_go_by_name_as_a_dicts_keys_do():
    a, b, c = FEATURES.T
    learner = SGDMLP().partial_fit(Frame(a=a, b=b, c=c), LABELS)
    expected = learner.predict_proba([dict(zip("abc", row, strict=True)) for row in FEATURES])
    np.testing.assert_array_equal(learner.predict_proba(Frame(c=c, a=a, b=b)), expected)
    with pytest.raises(BadInputError, match="knows none of X's columns"):
        learner.predict(FEATURES)


@pytest.mark.parametrize(
    ("features", "labels", "message"),
    [
        (FEATURES[0], [1], r"For one row, give \[row\]"),
        ([[1, 2, 3], [1, 2]], [0, 1], "equally long rows"),
        (FEATURES[:, :2], LABELS, "has 2 columns, but the learner was taught with 3"),
        (FEATURES, LABELS[1:], "one label for each of X's 600 rows"),
        (FEATURES, np.eye(2)[LABELS], r"its shape is \(600, 2\)"),
        (FEATURES[:2], [1, np.nan], "must be text, a number or a boolean, not nan"),
        (FEATURES[:2], [1, None], "not None"),
        ([[1, 2, object()]], [1], "Turn it into a number"),
    ],
)
def test_a_wrong_table_is_refused_and_teaches_nothing(features, labels, message):
    learner = SGDMLP().partial_fit(FEATURES, LABELS)
    with pytest.raises(BadInputError, match=message):
        learner.partial_fit(features, labels)
    assert learner.version == len(LABELS)


def test_1_and_true_are_one_class():
    learner = SGDMLP().partial_fit(FEATURES, LABELS).partial_fit(FEATURES, LABELS == 1)
    assert learner.classes_.tolist() == [0, 1]


def test_a_time_is_a_number_as_on_a_topic():
    day, rows = date(2026, 1, 1), Tables().batches
    for table in ([{"0": day}], [[datetime(2026, 1, 1)]], np.array([[day]], "datetime64[ns]")):
        assert next(rows(table, SGDMLP())).values.tolist() == [1_767_225_600_000]


def test_a_frames_categories_are_categories_though_they_are_numbers():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"zip": pandas.Categorical([7, None, 9]), "x": [1, 2, 3]})
    rows = next(Tables().batches(frame, SGDMLP()))
    assert cells(rows) == cells_of({"zip": "7", "x": 1}, {"x": 2}, {"zip": "9", "x": 3})


def test_numbers_as_text_get_a_warning_that_names_the_column():
    learner = SGDMLP()
    with pytest.warns(UserWarning, match="'amount' holds numbers as text") as caught:
        for row in range(40):
            learner.partial_fit([{"amount": f"{row}.5", "shop": f"s{row}"}], [row % 2])
    assert len(caught) == 1


def test_the_entities_of_a_loaded_model_are_categories_in_flat_rows():
    tables = Tables()
    tables.mapping = FeatureSelection(categorical=("card",), own_messages=True)
    for table in (
        [{"card": 7, "x": 0.5}],
        pytest.importorskip("pandas").DataFrame({"card": [7], "x": [0.5]}),
    ):
        assert cells(next(tables.batches(table, SGDMLP()))) == cells_of({"card": "7", "x": 0.5})


@pytest.mark.parametrize("kind", ["category", "dictionary"])
def test_a_column_that_was_taught_as_categories_stays_so_in_any_form(kind):
    import pandas
    import pyarrow

    codes, labels = [70, 71, 72, 73] * 50, ["a", "b"] * 100
    arrow = pandas.arrays.ArrowExtensionArray(pyarrow.array(codes).dictionary_encode())
    frame = pandas.DataFrame({"zip": pandas.Categorical(codes) if kind == "category" else arrow})
    learner = learner_from_snapshot(SGDMLP().partial_fit(frame, labels).snapshot())
    for other in (
        pandas.DataFrame({"zip": codes}),
        [{"zip": str(code)} for code in codes],
        [*frame.to_dict("records")],
    ):
        np.testing.assert_array_equal(learner.predict_proba(other), learner.predict_proba(frame))


@pytest.mark.parametrize("copies", [1, 40])
def test_a_dict_gives_the_row_that_its_json_gives_on_a_topic(copies):
    record = {"card": {"country": "DE", "limit": 5}, "sizes": [1.5, None, 3], "tags": ["a b"], "gift": True}
    record |= {
        "note": "Left at the door",
        "gap": "?",
        "features": {"x": 1},
        "price": {"scale": 1, "value": "DA=="},
    }
    expected = {
        "card.country": "DE",
        "card.limit": 5,
        "sizes.0": 1.5,
        "sizes.2": 3,
        "tags": ["a b"],
        "gift": 1,
    }
    expected = cells_of(expected | {"note": "Left at the door", "x": 1, "price": 1.2}) * copies
    assert cells(mapped("features", [record | {"id": 1}] * copies, include=("*",))[0].rows) == expected
    in_numpy = record | {"sizes": np.array([1.5, np.nan, 3]), "tags": {np.str_("a b")}, "gift": np.True_}
    for table in (
        [record] * copies,
        [in_numpy] * copies,
        pytest.importorskip("pandas").DataFrame([record] * copies),
    ):
        assert cells(next(Tables().batches(table, SGDMLP()))) == expected


def test_a_model_that_knows_a_column_by_its_whole_path_keeps_it():
    known = Rows.from_matrix(np.ones((1, 1)), ["features.x"])
    (learner := SGDMLP()).run(predict_then_learn(known, ["a"]))
    for table in ([{"features.x": 1}], Frame(**{"features.x": [1.0]})):
        assert cells(next(Tables().batches(table, learner))) == cells(known)


def test_a_column_and_its_namesake_under_features_stay_two():
    wanted = cells(Rows.from_matrix(np.array([[1.0, 2.0]]), ["x", "features.x"]))
    for table in ([{"x": 1, "features.x": 2}], Frame(**{"x": [1.0], "features.x": [2.0]})):
        assert cells(next(Tables().batches(table, SGDMLP()))) == wanted


def test_a_callers_row_may_be_wider_than_a_topics():
    row = np.arange(50_001.0)
    rows = next(Tables().batches([row.tolist()], SGDMLP()))
    assert cells(rows) == cells(Rows.from_matrix(row[None]))


@pytest.mark.parametrize("values", [[70, 75], [False, True], ["1.0", "2.0"]])
def test_a_model_that_knows_a_columns_values_keeps_them_under_the_type_category(values):
    import pandas

    frame = pandas.DataFrame({"zip": values * 20})
    learner = SGDMLP().partial_fit(frame, ["a", "b"] * 20)
    np.testing.assert_array_equal(
        learner.predict_proba(frame.astype("category")), learner.predict_proba(frame)
    )

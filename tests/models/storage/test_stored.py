import doctest

import numpy as np
import pytest

from driftline.models.storage import stored
from driftline.models.storage.container import ArchiveError, NewerArchiveError
from driftline.models.storage.stored import Schema, Stored, columns_of

POINTS = Schema(
    "the points", [lambda old: {"points": [old["point"].value]}, lambda old: {"all": old.value["points"]}]
)


def test_the_example_runs():
    assert doctest.testmod(stored) == (0, 2)


@pytest.mark.parametrize(
    ("value", "read", "message"),
    [
        ({}, lambda it: it["b"], "a lacks 'b'"),
        ([1, "x"], lambda it: [item.integer() for item in it], r"a\[1\] must be a whole number"),
        (True, Stored.integer, "a must be a whole number"),
        (float("nan"), Stored.number, "a must be a number"),
        (["x", "x"], lambda it: it.texts(distinct=True), "a must not repeat"),
        (np.zeros(2), lambda it: it.array(np.float32, 2), "a must be an array of float32"),
        (
            np.zeros((2, 3)),
            lambda it: it.array(float, None, 2),
            r"a must have the shape \(any, 2\), not \(2, 3\)",
        ),
        (np.array([np.inf]), lambda it: it.array(float, 1), "a must hold finite numbers"),
        (
            np.array([0, 5]),
            lambda it: it.array(np.int64, 2, least=0, most=4),
            "a must hold numbers from 0 to 4",
        ),
        (np.array([2], np.uint8).view(bool), lambda it: it.array(bool, 1), "a must hold true or false"),
    ],
)
def test_a_wrong_value_is_named(value, read, message):
    with pytest.raises(ArchiveError, match=f"^is damaged: {message}"):
        read(Stored({"a": value})["a"])


def test_records_are_stored_by_field_name():
    records = np.array([(1, 2.5)], [("count", "<i8"), ("mean", "<f8")])
    reordered = np.dtype([("mean", "<f8"), ("count", "<i8")])
    assert Stored(columns_of(records)).columns(reordered, 1).tolist() == [(2.5, 1)]


@pytest.mark.parametrize("tree", [{"point": 4}, {"schema": 2, "points": [4]}, POINTS.write({"all": [4]})])
def test_every_earlier_schema_is_upgraded(tree):
    assert POINTS.read(Stored(tree))["all"].value == [4]


def test_a_newer_schema_is_refused_by_name():
    with pytest.raises(NewerArchiveError, match="the points has schema 4; this release reads up to 3"):
        POINTS.read(Stored({"schema": 4}))


def test_a_migration_that_fails_gives_a_message():
    with pytest.raises(ArchiveError, match="cannot be upgraded from schema 2"):
        POINTS.read(Stored({"schema": 2}))

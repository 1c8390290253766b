"""Which spellings of a label are one class."""

import pytest

from driftline.models.inputs.texts import is_same_class, spelled_as


@pytest.mark.parametrize(
    ("classes", "labels", "spelled"),
    [
        (["t", "f"], ["true", "false"], ["t", "f"]),
        (["true"], ["t", "1", "f", "false"], ["true", "true", "f", "f"]),
        (["1", "0"], ["t", "f", "true"], ["t", "f", "1"]),
        (["t", "true"], ["true", "t"], ["true", "t"]),
    ],
)
def test_true_is_also_1_and_t_but_those_two_differ(classes, labels, spelled):
    assert list(map(spelled_as(labels, classes).get, labels)) == spelled
    assert all(map(is_same_class, labels, spelled))

"""Bad messages, on their way through the service."""

import pytest

from driftline.models.errors import BadInputError
from driftline.models.inputs.rows import MAX_CLASSES
from driftline.pipeline.core.settings import TaskSettings
from driftline.pipeline.kafka.input.inbox import Inbox
from driftline.schemas.codec import Codec
from driftline.schemas.messages import FeatureBatch
from tests.pipeline.kafka.rig import label, row
from tests.support import eventually


def letters(rig):
    return [(letter["offset"], letter["reason"]) for letter in rig.read("dead_letters")]


def test_each_bad_message_gives_one_dead_letter_and_the_rest_go_on(rig):
    rig.send(
        "features", [row(1), None, row(2), b"", b'{"id": "r', {"id": "x", "features": 7}, row(3), b"{} junk"]
    )
    expected = [(1, "empty"), (3, "empty"), (4, "malformed"), (5, "invalid"), (7, "malformed")]
    for _ in range(2):
        (report,) = rig.serve().reports.values()
        assert letters(rig) == expected
        assert (report.status.predictions, sum(report.dead_letters.values())) == (3, 5)
    rig.send("features", [row(4)])
    assert rig.serve().status.predictions == 4
    assert letters(rig) == expected
    assert rig.committed("features") == 9


def test_a_wrong_format_stops_the_service_and_loses_nothing(rig):
    rig.replay(limit=300)
    done = rig.run("serve", "--format", "avro", "--learner", "sgd", "--metrics-port", 0, status=2)
    assert "100 messages in a row" in done.stderr
    assert "--format" in done.stderr
    assert (rig.committed("features"), rig.committed("labels"), rig.messages("dead_letters")) == (0, 0, [])
    assert rig.serve().status.model_version == 300


def test_what_came_before_a_long_bad_run_is_committed_and_nothing_after(rig):
    rig.send("features", [row(1), b"lone", row(2), *[b"bad"] * 100, row(3)])
    with pytest.raises(BadInputError, match="The first, at offset 3"):
        rig.serve()
    assert (rig.committed("features"), len(rig.messages("predictions")), letters(rig)) == (
        3,
        2,
        [(1, "malformed")],
    )
    assert rig.serve(max_bad_run=0).status.predictions == 3
    assert len(letters(rig)) == 101


def test_a_run_that_comes_slowly_gives_dead_letters_at_once_but_holds_the_offset(rig):
    with pytest.raises(BadInputError, match="3 messages in a row"), rig.serving(max_bad_run=3) as service:
        rig.send("features", [row(1)])
        for count in (1, 2):
            rig.send("features", [b"bad"])
            eventually(lambda count=count: len(letters(rig)) == count)
        rig.send("features", [b"bad"])
        eventually(service.run.done)
    assert rig.committed("features") == 1


def test_an_original_that_nearly_fills_a_message_is_cut_and_flagged(rig):
    rig.send("labels", [b"x" * 990_000])
    rig.serve()
    (letter,) = rig.read("dead_letters")
    assert letter["truncated"]


def test_labels_of_too_many_classes_are_dead_letters(rig):
    rig.send("labels", [label(number) | {"label": f"class {number}"} for number in range(MAX_CLASSES + 1)])
    rig.serve()
    rig.send("labels", [label(5_000) | {"label": name} for name in ("another", "class 0")])
    assert len(rig.serve().status.classes) == MAX_CLASSES
    assert letters(rig) == [(MAX_CLASSES, "over_limit"), (MAX_CLASSES + 1, "over_limit")]


@pytest.mark.parametrize("repartition", [None, 1])
def test_the_features_do_not_overtake_labels_that_a_bad_run_holds_up(rig, repartition):
    settings = {"join": TaskSettings(window=100), "repartition": repartition}
    rig.send("features", map(row, range(1, 501)))
    rig.send("labels", [label(1), *[b"bad"] * 100, *map(label, range(2, 501))])
    with pytest.raises(BadInputError, match="in a row"):
        rig.serve(**settings)
    assert rig.serve(max_bad_run=0, **settings).status.model_version == 500


def test_dead_letters_do_not_pile_up_behind_a_message_that_has_to_wait(rig):
    rig.send("features", [row(1), *[b"bad" * 1_000] * 1_000])
    inbox = Inbox((rig.topics.features, 0), [0, 0], Codec("json").decode_features, FeatureBatch.empty(), 0)
    inbox.add(rig.messages("features"))
    assert (len(inbox.take_letters()), inbox.position) == (1_000, [0, 1_001])

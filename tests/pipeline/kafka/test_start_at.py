import time

import pytest

from tests.pipeline.kafka.rig import NOW, label, row


def predicted(rig):
    return sorted(int(message.key()[1:]) for message in rig.messages("predictions"))


def test_latest_skips_what_is_there_but_only_for_a_new_stream(rig):
    rig.send("features", map(row, range(1, 6)))
    rig.serve(start_at="latest")
    rig.send("features", map(row, range(6, 9)))
    rig.serve(start_at="latest")
    assert predicted(rig) == [6, 7, 8]


@pytest.mark.parametrize("repartition", [None, 2])
def test_a_time_is_looked_up_among_kafka_s_timestamps(rig, repartition):
    recently = int(1000 * time.time()) - 60_000
    for number in range(1, 7):
        rig.send("features", [row(number)], timestamp=recently + number)
        rig.send("labels", [label(number)], timestamp=recently + number)
    served = rig.serve(start_at=recently + 4, repartition=repartition)
    assert (predicted(rig), served.total("model_version"), served.total("pending_labels")) == (
        [4, 5, 6],
        3,
        0,
    )


def test_in_topics_that_were_filled_later_event_times_decide(rig):
    rig.send("features", [b"bad", *map(row, range(1, 7))])
    rig.send("labels", map(label, range(1, 3)))
    rig.run(
        "serve",
        "--format",
        "json",
        "--learner",
        "sgd",
        "--stop-at-end",
        "--metrics-port",
        0,
        "--start-at",
        NOW + 4,
    )
    assert (predicted(rig), rig.committed("labels"), rig.messages("dead_letters")) == ([4, 5, 6], 2, [])

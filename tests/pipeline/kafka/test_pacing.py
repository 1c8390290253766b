"""When the trainer publishes, on a clock of the test's own."""

import pytest

from driftline.pipeline.core.history.training import TrainingRow
from driftline.pipeline.kafka.shared.pacing import Pacing, allowed_lead

MINUTE, MONTH = 60_000, 30 * 86_400_000


def checkpoints_in_a_minute(delay, labels_a_second=10, speed=1, interval=None, size=2 << 20):
    """Of an old model. Event time runs `speed` times as fast as the clock."""
    now, labelled, count = 0.0, {0: 0}, 0
    pacing = Pacing(labelled, 16, interval, is_awaited=False, clock=lambda: now)
    for turn in range(1, 601):
        now, time = turn / 10, 100 * turn * speed
        if labels_a_second:
            labelled[0] += labels_a_second // 10
            pacing.learned([TrainingRow(0, 1, time - delay, time, False, "a", b"", b"")])
        if pacing.is_due(10**7, size):
            pacing.published(0.001)
            count += 1
    return count


@pytest.mark.parametrize(
    ("stream", "expected"),
    [
        ({"delay": MONTH}, 12),
        ({"delay": MONTH, "size": 20 << 20}, 3),
        ({"delay": MONTH, "labels_a_second": 0}, 0),
        ({"delay": 10_000}, 54),
        ({"delay": 0}, 300),
        ({"delay": MINUTE, "speed": 1_000}, 300),
        ({"delay": 0, "interval": 20_000}, 3),
        ({"delay": MONTH, "interval": 20_000, "labels_a_second": 1_030}, 60),
    ],
)
def test_it_publishes_as_often_as_the_labels_make_worth_while(stream, expected):
    assert checkpoints_in_a_minute(**stream) == expected


def test_partitions_may_lead_an_old_model_further_than_a_young_one():
    assert [allowed_lead(version, 4) for version in (0, 64_000, 10**9)] == [64, 500, 8_192]

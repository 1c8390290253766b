"""How many frauds of the new pattern in `payments` the demo flagged, week by week."""

from collections import Counter
from itertools import islice

import numpy as np

from driftline.pipeline.datasets.builtin import payments
from driftline.pipeline.kafka.client.cluster import Cluster
from driftline.pipeline.kafka.tools.tail import tail
from driftline.schemas.codec import Codec


def pattern_summary(cluster: Cluster, predictions_topic: str, seed: int) -> str:
    """From the predictions that were sent. Empty if the pattern had not begun."""
    weeks, codec, rows, flagged = _weeks_by_id(seed), Codec("avro"), Counter[int](), Counter[int]()
    for batch in tail(cluster, predictions_topic, group="demo", from_beginning=True, stop_at_end=True):
        for message in batch:
            if (week := weeks.get(message.key() or b"")) is not None:
                rows[week] += 1
                flagged[week] += codec.decode_message("predictions", message)["prediction"] == payments.FRAUD
    counts = ", ".join(f"{flagged[week]} of {rows[week]}" for week in sorted(rows))
    return (
        counts
        and f"New fraud from day {payments.NEW_PATTERN_DAY}. Payments of that kind flagged, by week: {counts}"
    )


def _weeks_by_id(seed: int) -> dict[bytes, int]:
    days = islice(enumerate(payments.payments(seed)), payments.NEW_PATTERN_DAY, payments.DAYS)
    return {
        b"r%d" % (day * payments.ROWS_A_DAY + row): (day - payments.NEW_PATTERN_DAY) // 7
        for day, examples in days
        for row in np.flatnonzero(payments.is_new_pattern(examples.values)).tolist()
    }

"""Streams that the first release served, and was killed on, carry on. A fixture is never written again.

Each is a zip of topics as [partition, offset, key, value], from `serve` with kalman-adl on Apache Kafka. It has
2,000 generated rows, whose labels come 200 rows late. The release stopped cleanly after 700, and on its next run
was killed with SIGKILL after three commits. So the state has a snapshot, waiting rows and a changelog to redo,
and under `--repartition 2` there are copies that no task has read. `facts.json` has the accuracy and the log loss
of the predictions that the release itself then went on to make.
"""

import json
import math
import zipfile
from base64 import b64decode
from itertools import groupby
from pathlib import Path

import numpy as np
import pytest

from driftline.models.storage.container import pack, unpack
from driftline.pipeline.core.choice import LearnerChoice
from driftline.pipeline.kafka.client.offsets import topic_ids
from driftline.pipeline.kafka.topics.names import Topics, ensure_topic

FIXTURES = Path(__file__).parent / "fixtures"


def install(rig, name):
    """Put a fixture's topics on the broker as the rig's stream, and give its facts."""
    with zipfile.ZipFile(FIXTURES / f"{name}.zip") as archive:
        topics = {Path(file).stem: json.loads(archive.read(file)) for file in archive.namelist()}
    facts, stream = topics.pop("facts"), rig.topics.stream
    counts = {suffix: 1 + max(record[0] for record in records) for suffix, records in topics.items()}
    for suffix, count in (counts | dict.fromkeys(("events", "dead-letters"), counts["state"])).items():
        config = {"cleanup.policy": "compact"} if suffix == "state" else {}
        ensure_topic(rig.cluster, f"{stream}.{suffix}", partitions=count, create=True, config=config)

    def renamed(manifest):
        """The names and ids of the topics are all that differs on this broker."""
        tree = json.loads(json.dumps(unpack(manifest)).replace(facts["stream"], stream))
        tree["progress"]["topic_ids"] = topic_ids(rig.cluster, tree["progress"]["topic_ids"])
        return pack(tree)

    producer = rig.cluster.producer({"transactional.id": f"{rig.group}.fixture"})
    producer.init_transactions(60)
    for suffix, records in topics.items():
        # The state's offsets must hold. A gap in the copies' is a transaction's marker, so each ends one here.
        runs = groupby(enumerate(records), lambda at: (at[1][0], at[1][1] - at[0]))
        for _, run in runs if suffix.endswith("by-id") else [(None, enumerate(records))]:
            producer.begin_transaction()
            for _, (partition, _, key, value) in run:
                key, value = b64decode(key), b64decode(value)
                producer.produce(
                    f"{stream}.{suffix}", renamed(value) if key == b"manifest" else value, key, partition
                )
            producer.commit_transaction(60)
    rig.format, rig.topics = "avro", Topics.of(stream, create=False)
    return facts | {"predicted": {b64decode(key).decode() for _, _, key, _ in topics["predictions"]}}


def quality(predictions, truth):
    answered = [one for one in predictions if one["prediction"] is not None]
    accuracy = np.mean([one["prediction"] == truth[one["id"]] for one in answered])
    return accuracy, [-math.log(one["probabilities"].get(truth[one["id"]], 1)) for one in answered]


@pytest.mark.parametrize(("name", "repartition"), [("killed-1", None), ("repartitioned-1", 2)])
def test_a_killed_stream_of_the_first_release_carries_on_with_no_new_topic(rig, name, repartition):
    facts = install(rig, name)
    served = rig.serve(learner=LearnerChoice(), repartition=repartition)

    predictions = rig.read("predictions")
    truth = {label["id"]: label["label"] for label in rig.read("labels")}
    assert sorted(one["id"] for one in predictions) == sorted(truth) and len(truth) == 2_000
    statuses = [report.status for report in served.reports.values()]
    assert sum(status.labels["joined"] for status in statuses) == served.total("model_version") == 2_000
    assert served.total("pending_rows") == 0
    assert {one["model_id"] for one in predictions} == {status.model_id for status in statuses}

    accuracy, losses = quality([one for one in predictions if one["id"] not in facts["predicted"]], truth)
    assert accuracy > facts["accuracy"] - 0.015
    assert np.mean(losses) < facts["log_loss"] * 1.03

    # The rows that were waiting are scored on what was sent for them, so their probabilities were read right.
    accuracy, losses = quality(predictions, truth)
    scored = sum(status.overall.scored for status in statuses)
    assert sum(status.overall.correct for status in statuses) / scored == pytest.approx(accuracy)
    loss = sum(status.overall.log_loss * status.overall.scored for status in statuses) / scored
    assert loss == pytest.approx(np.mean(losses), rel=0.03)

    again = rig.serve(learner=LearnerChoice(), repartition=repartition)
    assert (again.total("predictions"), again.total("model_version")) == (2_000, 2_000)

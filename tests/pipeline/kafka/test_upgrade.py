"""Streams that a release served, and was killed on, carry on. released.py says what the fixtures hold."""

import math
from itertools import pairwise

import numpy as np
import pytest
from click.testing import CliRunner

from driftline.pipeline.cli.main import main
from driftline.pipeline.core.choice import LearnerChoice
from driftline.pipeline.kafka.state.restore import StateReader
from tests.pipeline.kafka.released import install
from tests.pipeline.kafka.test_shared_model import version

# "untrained" has learned no label, and "one-class" only "no". The "window" streams have a default label, and were
# killed in their first window or after it. The "settling" ones have --label-settle, and a tenth of their labels change.
STREAMS = (
    *("untrained-1", "first-window-1", "first-window-2", "repartitioned-2", "challenger-2"),
    *("later-window-history-2", "later-window-shared-2", "settling-shared-2", "ids-2"),
)
STREAMS_IN_THE_SOAK = (
    *("one-class-1", "ids-1", "untrained-2", "one-class-2"),
    *("killed-2", "shared-2", "history-2", "later-window-2", "settling-2"),
)


def quality(predictions, truth):
    answered = [one for one in predictions if one["prediction"] is not None]
    accuracy = np.mean([one["prediction"] == truth[one["id"]] for one in answered])
    return accuracy, [-math.log(one["probabilities"].get(truth[one["id"]], 1)) for one in answered]


@pytest.mark.parametrize("name", ["killed-1", "repartitioned-1"])
def test_a_killed_stream_of_the_first_release_carries_on_with_no_new_topic(rig, name):
    facts = install(rig, name)
    served = rig.serve(learner=LearnerChoice())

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

    again = rig.serve(learner=LearnerChoice())
    assert (again.total("predictions"), again.total("model_version")) == (2_000, 2_000)


@pytest.mark.parametrize(
    "name", [*STREAMS, *(pytest.param(name, marks=pytest.mark.soak) for name in STREAMS_IN_THE_SOAK)]
)
def test_a_released_stream_predicts_each_id_once_joins_every_label_and_is_no_worse(rig, name):
    facts = install(rig, name)
    # The stream has stored its layout, and what its labels mean. These two flags must be given at each start.
    given = [
        part for pair in pairwise(facts["flags"]) if pair[0] in ("--history", "--challenger") for part in pair
    ]
    flags = [*rig.flags, *given, "--stop-at-end", "--metrics-port", "0", "--no-create-topics"]
    result = CliRunner().invoke(main, ["serve", *flags], catch_exceptions=False)
    assert result.exit_code == 0, result.output

    predictions, ids = (
        rig.read("predictions"),
        [message.key().decode() for message in rig.messages("features")],
    )
    assert sorted(one["id"] for one in predictions) == sorted(ids)
    labels = rig.read("labels")
    reported = {label["id"]: label["label"] for label in labels}
    reader = StateReader(rig.cluster, rig.topics.state, rig.group)
    statuses = [reader.restore(number).task.status() for number in range(facts["partitions"]["state"])]

    def total(kind, outcome):
        return sum(getattr(status, kind)[outcome] for status in statuses)

    # The rows beyond the first 1,200 are only there to end the waits of those.
    assert (total("rows", "joined"), total("rows", "defaulted")) == (len(reported), 1_200 - len(reported))
    assert (total("labels", "joined"), total("labels", "corrected")) == (
        len(reported),
        len(labels) - len(reported),
    )
    assert sum(status.pending_rows for status in statuses) == len(ids) - 1_200
    steps = version(rig) if "shared" in name else sum(status.model_version for status in statuses)
    revisions = len(reported) if "window" in name else len(labels) - len(reported)
    assert 1_200 <= steps <= 1_200 + revisions, "a report or a correction may revise a row"
    assert all(len(status.challengers) == ("challenger" in name) for status in statuses)

    compared = set(facts["compared"])
    truth = dict.fromkeys(ids, "no") | reported
    losses = [
        -math.log(one["probabilities"][truth[one["id"]]]) for one in predictions if one["id"] in compared
    ]
    print(f"Log loss {np.mean(losses):.4f}, and {facts['log_loss']:.4f} under the release")
    assert np.mean(losses) < facts["log_loss"] * 1.03

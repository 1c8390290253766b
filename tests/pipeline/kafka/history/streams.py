"""A stream of payments on real Kafka, served with a history."""

import json
import random
from contextlib import contextmanager
from itertools import groupby

from click.testing import CliRunner
from confluent_kafka import KafkaError
from confluent_kafka.admin import NewPartitions

from driftline.models.storage.container import pack
from driftline.pipeline.cli.main import main
from driftline.pipeline.core.choice import LearnerChoice
from driftline.pipeline.kafka.client.offsets import member_count
from driftline.pipeline.kafka.client.transactions import Transactions
from driftline.pipeline.kafka.history.settings import HistorySettings
from driftline.pipeline.kafka.tools.stored_stream import open_stream
from driftline.pipeline.kafka.topics.names import partition_count
from tests.pipeline.kafka.rig import Rig
from tests.support import eventually

START = 1_772_352_000_000  # 2026-03-01T08:00:00Z
SECOND = 1_000
WEEK = 7 * 24 * 3_600_000


def at(second):
    return START + int(second * SECOND)


def truth(number):
    """A row's features and its label."""
    draw = random.Random(number)
    amount, shop = round(draw.gauss(0, 1), 3), draw.randrange(12)
    return {"amount": amount, "shop": f"s{shop}"}, "fraud" if amount + (shop < 3) > 1.2 else "ok"


def flipped(label):
    return {"ok": "fraud", "fraud": "ok"}[label]


@contextmanager
def dying_after_a_commit(monkeypatch):
    commit = Transactions.commit

    def commit_and_die(self, *arguments):
        commit(self, *arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Transactions, "commit", commit_and_die)
        yield


class Stream(Rig):
    """Row N comes at second N, and its label 100 seconds later. Commands run in this process."""

    _fed = 0

    def rows(self, numbers):
        self.send(
            "features", [{"id": f"r{n}", "features": truth(n)[0], "event_time": at(n)} for n in numbers]
        )

    def labels(self, numbers, label=lambda truth: truth):
        """`label` may change the true label, or give None to leave it out."""
        labels = [
            {"id": f"r{n}", "label": label(truth(n)[1]), "event_time": at(n + 100) + 1} for n in numbers
        ]
        self.send("labels", [one for one in labels if one["label"]])

    def feed(self, rows, bad=range(0), label=flipped):
        """Go on up to this row, with the labels that are due by then. Those of the `bad` rows are changed."""
        first, self._fed = self._fed, rows
        self.rows(range(first, rows))
        for is_bad, numbers in groupby(range(max(first - 100, 0), rows - 100), bad.__contains__):
            self.labels(numbers, **{"label": label} if is_bad else {})

    def keep(self, learner="sgd", challengers=None, **settings):
        """Serve with --history, to the inputs' ends."""
        choice = LearnerChoice(
            learner, challengers={name: LearnerChoice(kind) for name, kind in (challengers or {}).items()}
        )
        return self.serve(learner=choice, **{"history": HistorySettings(keep=WEEK)} | settings)

    def command(self, *arguments, status=0, **options):
        result = CliRunner().invoke(
            main, [*map(str, arguments), *self.flags], catch_exceptions=False, **options
        )
        assert result.exit_code in (status if isinstance(status, tuple) else [status]), result.output
        return result.output

    def json(self, *arguments):
        return json.loads(self.command(*arguments, "--json"))

    def rewind(self, first, last, **options):
        """Of the labels from one second to another."""
        return self.command(
            "model", "rewind", "--yes", "--ignore-labels", f"{at(first)}..{at(last) + 1}", **options
        )

    def expire_offsets(self):
        """As Kafka does to groups that have had no members for a week."""
        eventually(lambda: not member_count(self.cluster, self.group))
        admin, groups = self.cluster.admin(), [self.group, f"{self.group}.redrive", f"{self.group}.promote"]
        for deletion in admin.delete_consumer_groups(groups).values():
            error = deletion.exception()
            assert error is None or error.args[0].code() == KafkaError.GROUP_ID_NOT_FOUND

    def add_partition(self, *roles):
        """One more in each of these topics, if it exists."""
        admin, topics = self.cluster.admin(), [getattr(self.topics, role) for role in roles]
        counts = {topic: count + 1 for topic in topics if (count := partition_count(self.cluster, topic))}
        for change in admin.create_partitions([NewPartitions(*one) for one in counts.items()]).values():
            change.result()
        eventually(lambda: all(partition_count(self.cluster, topic) == counts[topic] for topic in counts))

    def delete(self, *roles):
        admin, topics = self.cluster.admin(), [getattr(self.topics, role) for role in roles]
        for deletion in admin.delete_topics(topics).values():
            deletion.result()
        eventually(lambda: all(partition_count(self.cluster, topic) is None for topic in topics))

    def predicted(self):
        """The number of each row that was predicted, as often as it was."""
        return sorted(int(message.key()[1:]) for message in self.messages("predictions"))

    def opened(self):
        return open_stream(self.cluster, self.topics, self.group)

    def models(self):
        """Every model of every partition, as bytes."""
        with self.opened() as stream:
            tasks = [stream.state(number).task for number in range(stream.partitions)]
        return [{name: pack(one.snapshot()) for name, one in task.models.learners.items()} for task in tasks]

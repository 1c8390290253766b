"""A stream in one mode, with its instances and a replica, and the checks that must hold after every action."""

import os
import random
import signal
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass

import pytest

from driftline.pipeline.kafka.tools.status import stream_status
from driftline.pipeline.kafka.topics.layout import copies_of
from driftline.pipeline.kafka.topics.names import partition_count
from driftline.pipeline.scoring.sources import TopicSource
from tests.pipeline.kafka.operations.instances import start_instance
from tests.pipeline.kafka.operations.traffic import WINDOW, Audience, Traffic
from tests.pipeline.kafka.rig import QUICK
from tests.pipeline.scoring.replicas import replica
from tests.support import eventually

# The flags, the partitions of the two inputs, and whether a row and its label have the same key.
LAYOUTS = {
    "one partition": ((), (1, 1), True),
    "copied": ((), (3, 2), False),
    "separate": (("--separate-models",), (2, 2), True),
    "shared": (("--shared-model",), (2, 2), True),
    "separate copies": (("--separate-models", "--repartition", 2), (3, 2), False),
    "shared copies": (("--shared-model", "--repartition", 2), (3, 2), False),
}
DECISIONS = [("--threshold", 0.3), ("--threshold", 0.6), ("--flag-rate", 0.1), ("--flag-rate", 0.3)]
_PATIENCE_SECONDS = 90


@dataclass
class Mode:
    layout: tuple
    inputs: tuple[int, int]
    is_keyed_by_id: bool
    is_crc32: bool
    default_label: str | None
    instances: int
    is_named: bool  # whether the instances have an --instance-id
    has_entities: bool
    uses_disk: bool

    @classmethod
    def of(cls, seed):
        """Any 12 seeds in a row give every layout, with and without a default label."""
        draw, layout = random.Random(seed), list(LAYOUTS.values())[seed % len(LAYOUTS)]
        default_label = "ok" if (seed + seed // len(LAYOUTS)) % 2 else None
        chosen = draw.random() < 0.5, default_label, draw.choice([1, 2]), draw.random() < 0.5
        return cls(
            *layout, *chosen, has_entities=not layout[0] and seed % 24 >= 12, uses_disk=draw.random() < 0.5
        )


class _Remembering(TopicSource):
    models = None

    def newer(self):
        models = super().newer()
        self.models = models or self.models
        return models


class Operated:
    def __init__(self, rig, mode, seed):
        self.rig, self.mode, self.draw = rig, mode, random.Random(seed)
        self.layout, self.decision = list(mode.layout), self.draw.choice(DECISIONS)
        self.history = "7d"  # or empty, for a stream that only publishes its model
        self.reads_ref = False  # whether the mapping is the one that can read every row
        self.is_terse = False  # whether a start leaves out the flags that the stream has stored
        for role, count in zip(("features", "labels"), mode.inputs, strict=True):
            rig.create(role, count)
        self.traffic, self.audience, self.instances = Traffic(rig, mode, seed), Audience(rig), []
        self.recovered = set()  # the ids of the unreadable rows that must have been predicted all the same
        self.earlier_rows, self.earlier_labels = set(), set()  # from before a reset that kept the offsets
        self.unjoined_steps = 0  # the models' versions less the labels joined. None where it is not known yet
        self._source, self._starts = _Remembering(rig.cluster, rig.topics, rig.group), 0
        self.client = rig.cleanup.enter_context(replica(self._source))
        self._stack = rig.cleanup.enter_context(ExitStack())
        self._stored = None
        rig.cleanup.callback(lambda: [(one.kill(), one.join()) for one in self.instances])

    @property
    def is_shared(self):
        return "--shared-model" in self.layout

    # What an operator can do

    def wave(self, **options):
        unreadable = self.traffic.wave(**options)
        self.recovered |= unreadable if self.reads_ref else set()

    def start(self):
        self.instances = [self.start_one(number) for number in range(self.mode.instances)]

    def start_one(self, number):
        held = [*self.layout, "--join-window", f"{WINDOW}ms", "--positive-label", "fraud", *self.decision]
        held += ["--default-label", self.mode.default_label] if self.mode.default_label else []
        held += ["--history", self.history, "--publish-model", "" if self.history else "300ms"]
        flags = [*self.rig.flags, "--format", "json", "--metrics-port", 0, "--commit-interval", "20ms"]
        flags += ["--id-field", "ref" if self.reads_ref else "id", "--label-id-field", "id"]
        flags += [
            "--include",
            "amount",
            "--include",
            "shop",
            *([] if self.is_terse else held),
        ]
        flags += ["--learner", "sgd", "--challenger", "next=sgd,seed=1"]
        flags += [part for setting in QUICK.items() for part in ("-X", "=".join(setting))]
        flags += ["--instance-id", f"i{number}"] if self.mode.is_named else []
        flags += ["--entity", "shop"] if self.mode.has_entities else []
        # A few dozen rows' worth, so that the rest wait on disk.
        flags += ["--max-pending-bytes", "30kB"] if self.mode.uses_disk else []
        flags += ["--state-dir", self.rig.logs / f"state-{number}"]
        self._starts += 1
        return start_instance(flags, self.rig.logs / f"{self._starts}.log")

    def stop(self):
        for instance in self.instances:
            eventually(lambda one=instance: not one.is_alive() or "Metrics are at" in self._log(one))
            os.kill(instance.pid, signal.SIGTERM)
        for instance in self.instances:
            instance.join(_PATIENCE_SECONDS)
            assert instance.exitcode == 0, instance.log()
        self.instances = []

    def has_copies(self):
        return partition_count(self.rig.cluster, copies_of(self.rig.topics)[0]) is not None

    def close_clients(self):
        """Those with which `status` reads the state topic, and which would not notice that it is another."""
        self._stack.close()
        self._stored = None

    def status(self):
        if self._stored is None or self._stored.partitions != partition_count(
            self.rig.cluster, self.rig.topics.state
        ):
            self.close_clients()
            self._stored = self._stack.enter_context(self.rig.opened())
        return stream_status(self._stored)["partitions"]

    def version(self, partitions):
        versions = [one["model_version"] for one in partitions]
        return min(versions) if self.is_shared else sum(versions)

    # The checks

    def check(self):
        """Wait for the stream to do all that there is to do, and check that it has done just that."""
        self.settle()
        self._await(self._replica_gives_the_streams_answers)
        self.settle()

    def settle(self):
        self._await(self._every_id_once)
        self._await(self._labels_joined_and_counts_add_up)

    def check_replica_of_stopped_stream(self):
        def has_the_models():
            partitions = self.status()
            assert self.client.is_ready() == bool(partitions)
            if partitions:
                served = [model.model_id for model in self._source.models.by_partition.values()]
                assert served == [one["model_id"] for one in partitions[: 1 if self.is_shared else None]]

        self._await(has_the_models)

    def _every_id_once(self):
        self.audience.listen()
        if twice := sorted(id for id, count in self.audience.counts.items() if count > 1):
            pytest.fail(f"{len(twice)} ids were predicted twice, such as {twice[:5]}")
        assert self.audience.counts.keys() == self.traffic.readable | self.recovered

    def _labels_joined_and_counts_add_up(self):
        partitions, labels = self.status(), self.traffic.labels.keys() - self.earlier_labels
        self._every_id_once()

        def total(figure, *outcomes):
            return sum(sum(one[figure][name] for name in outcomes or one[figure]) for one in partitions)

        predictions = sum(one["predictions"] for one in partitions)
        assert predictions == len(self.audience.counts.keys() - self.earlier_rows)
        assert predictions == total("rows") + sum(one["pending_rows"] for one in partitions)
        assert total("labels") + sum(one["pending_labels"] for one in partitions) == len(labels)
        assert total("labels", "joined", "ignored") == len(labels - self.earlier_rows)
        if self.mode.default_label is None:  # then each joined label is one step of learning
            unjoined = self.version(partitions) - total("labels", "joined")
            assert self.unjoined_steps is None or unjoined == self.unjoined_steps

    def _replica_gives_the_streams_answers(self):
        assert self.client.is_ready(), self.client.call("/readyz")
        partitions, served = self.status(), self._source.models.by_partition
        deciding = partitions[: 1 if self.is_shared else None]
        assert [(model.model_id, model.learner.version, model.threshold) for model in served.values()] == [
            (one["model_id"], one["model_version"], one["threshold"]) for one in deciding
        ]
        labels_before = self._labels_in_histories()
        probes = self.traffic.probes()
        answers = self.client.predict(probes)
        self.traffic.send_probes(probes)
        self._await(self._every_id_once)
        # A probe can bring a default label due, which enters the histories even if no model learns it yet.
        assert self._labels_in_histories() == labels_before
        # Under a default label a probe can end another row's wait, and so change the model.
        pairs = [(one, self.audience.predictions[one["id"]]) for one in answers]
        same = [(one, sent) for one, sent in pairs if one["model_version"] == sent["model_version"]]
        fields = ["model_id", "probabilities", *["prediction"] * (self.decision[0] == "--threshold")]
        for one, sent in pairs:
            if not self.is_shared and one["partition"] != sent["partition"]:
                pytest.fail(f"The replica took another partition's model: {one}, {sent}")
            if (one, sent) in same and any(one[field] != sent[field] for field in fields):
                pytest.fail(f"The replica's answer is not the stream's: {one}, {sent}")
        assert len(same) == len(pairs) or (same and self.mode.default_label)

    def _labels_in_histories(self):
        """The replica's count, once it has followed every prediction."""
        if not self.mode.has_entities:
            return None
        histories, labels = self._source.models.by_partition[0].histories, self.status()[0]["labels"]
        predictions = len(self.audience.counts.keys() - self.earlier_rows)

        def has_followed():
            with histories.lock:
                followed = histories.task.status()
                assert (followed.predictions, followed.labels) == (predictions, labels)
                return int(histories.task.entities.state()["totals"]["labels"][0])

        return self._await(has_followed)

    def _await(self, check):
        """Until its assertions hold. A check uses `pytest.fail` for what waiting cannot cure."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while time.monotonic() < deadline:
            for instance in self.instances:
                if not instance.is_alive():
                    pytest.fail(f"An instance has exited:\n{instance.log()}")
            with suppress(AssertionError):
                return check()
            time.sleep(0.1)
        return check()

    def _log(self, instance):
        with suppress(FileNotFoundError):
            return instance.log()
        return ""

"""What `serve` costs at the edges: when idle, with many partitions, and with many classes."""

import re
import subprocess
import time
from contextlib import closing, suppress
from functools import partial
from urllib.request import urlopen

import numpy as np
from confluent_kafka import OFFSET_BEGINNING, TopicPartition

from benchmarks.harness import DRIFTLINE, REPEATS, Figures, Workspace, compare, ratio
from benchmarks.streams import Backlog
from driftline.pipeline.devbroker.cluster import LocalCluster
from driftline.pipeline.devbroker.local import claim_port

_SETTLE_SECONDS = 10
_IDLE_SECONDS = 20


def _idle(address: str, partitions: int) -> Figures:
    """Counts the lines of librdkafka's protocol log that say that a request was sent."""
    where = (
        "--bootstrap-servers",
        address,
        "--stream",
        f"idle-{time.time_ns()}",
        "--partitions",
        str(partitions),
        "--separate-models",
    )
    command = [*DRIFTLINE, "serve", *where, "--learner", "sgd", "--metrics-port", "0", "-X", "debug=protocol"]
    requests, start = 0, float("inf")
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as service:
        for line in service.stderr or ():
            if f"Partition {partitions - 1} starts" in line:
                start = time.monotonic() + _SETTLE_SECONDS
            if time.monotonic() > start + _IDLE_SECONDS:
                service.terminate()
            elif time.monotonic() > start:
                requests += bool(re.search(r"Sent \w+Request", line))
    return {"requests/s": requests / _IDLE_SECONDS}


def idle(bench: Workspace) -> None:
    compare({"1 broker, 1 partition": partial(_idle, bench.address, 1)}, 1)
    with LocalCluster() as cluster:
        compare({"3 brokers, 12 partitions": partial(_idle, cluster.bootstrap_servers, 12)}, 1)


def _trickle(bench: Workspace, partitions: int, rows: int = 6_000) -> Figures:
    """At 200 rows a second: from a feature record's timestamp to its prediction at a `read_committed` reader."""
    backlog = Backlog(bench, partitions)
    topics = bench.enter_context(
        backlog.fresh_outputs()
    )  # deleting them now would stall the next run's broker
    with closing(backlog.cluster.consumer({"group.id": "bench", "fetch.wait.max.ms": 500})) as reader:
        reader.assign([TopicPartition(topics.predictions, n, OFFSET_BEGINNING) for n in range(partitions)])
        port = claim_port(0)
        started, served = time.monotonic(), backlog.serve(topics, "--metrics-port", port)
        while not _is_ready(port) and served.popen.poll() is None:
            time.sleep(0.05)
        ready = time.monotonic() - started
        replay = backlog.replay(bench.electricity(rows), "--label-delay", 100, "--rate", 200)
        read_at: dict[bytes | None, float] = {}
        while len(read_at) < rows and served.popen.poll() is None:
            if (message := reader.poll(0.1)) is not None and not message.error():
                read_at[message.key()] = 1000 * time.time()
        served.popen.terminate()
        served.wait()
        replay.wait()
    written = sorted((message.timestamp()[1], message.key()) for message in backlog.messages(topics.features))
    delays = [read_at[key] - at for at, key in written[rows // 4 :]]  # the first are for the broker's warm-up
    return {"p99, ms": np.percentile(delays, 99), "p50, ms": np.median(delays), "ready, s": ready}


def _is_ready(port: int) -> bool:
    with suppress(OSError), urlopen(f"http://127.0.0.1:{port}/readyz"):
        return True
    return False


def many_partitions(bench: Workspace) -> None:
    contenders = {f"{count} partitions": partial(_trickle, bench, count) for count in (1, 64)}
    medians = compare(contenders, max(REPEATS, 3))  # one run's p99 says little
    ratio(medians, "p99, ms", "64 partitions", "1 partitions")


def _classes(backlog: Backlog, *flags: object) -> Figures:
    with backlog.fresh_outputs() as topics:
        done = backlog.serve(topics, "--stop-at-end", *flags).wait()
    return {"MB": done.megabytes, "s": done.seconds}


def many_classes(bench: Workspace) -> None:
    """21,000 rows of 1,000 classes, so that each prediction lists up to 1,000 probabilities."""
    classes = np.arange(21_000) % 1_000
    features = np.random.default_rng(0).normal(size=(1_000, 4))[classes]
    source = bench.folder / "classes.csv"
    lines = (
        ",".join([*map(str, row.round(3)), f"class {label}"])
        for row, label in zip(features, classes, strict=True)
    )
    source.write_text("\n".join(["a,b,c,d,label", *lines]))
    contenders = {}
    for format in ("avro", "json"):
        backlog = Backlog(bench).filled(source, 0, "--format", format)
        contenders[f"1,000 classes, {format}"] = partial(_classes, backlog, "--format", format)
    compare(contenders, 1)

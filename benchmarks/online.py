"""The benchmarks of `serve`, on real Apache Kafka: Avro, exactly once, labels 1,000 rows late."""

import json
import os
import sys
import time
from contextlib import closing
from dataclasses import replace
from datetime import datetime
from functools import partial
from pathlib import Path

import numpy as np
from confluent_kafka import OFFSET_BEGINNING, TopicPartition

from benchmarks.harness import ELECTRICITY_ROWS, Figures, Process, Workspace, compare, ratio
from benchmarks.streams import Backlog
from driftline.pipeline.kafka.state.changelog import records_between_snapshots
from driftline.schemas.codec import Codec

MILLION = 1_000_000
PEERS = Path(__file__).parent / "peers"


def _served(
    backlog: Backlog, rows: int, *flags: object, instances: int = 1, warm_up: int | None = None
) -> Figures:
    with backlog.fresh_outputs() as topics:
        running = [backlog.serve(topics, "--stop-at-end", *flags, core=core) for core in range(instances)]
        megabytes = max(process.wait().megabytes for process in running)
        return {**backlog.pace(topics, rows, warm_up), "MB": megabytes}


def _peer(backlog: Backlog, python: str, script: str, rows: int) -> Figures:
    with backlog.fresh_outputs() as topics:
        names = topics.features, topics.labels, topics.predictions
        done = Process([python, PEERS / script, backlog.address, *names, rows]).wait()
        return {**backlog.pace(topics, rows), "MB": done.megabytes}


def service(bench: Workspace) -> None:
    backlog = Backlog(bench).filled(bench.electricity(MILLION))
    as_json = Backlog(bench).filled(bench.electricity(MILLION), 1_000, "--format", "json")
    medians = compare(
        {
            "serve": partial(_served, backlog, MILLION),
            "serve, JSON": partial(_served, as_json, MILLION, "--format", "json"),
            "quix-streams": partial(_peer, backlog, os.environ["QUIX_PYTHON"], "quix.py", ELECTRICITY_ROWS),
            "bare loop": partial(_peer, backlog, sys.executable, "bare_loop.py", MILLION),
        }
    )
    ratio(medians, "rows/s", "serve", "quix-streams")
    ratio(medians, "rows/s", "serve", "bare loop")


def _delays(bench: Workspace, interval: int, rows: int = 100_000) -> Figures:
    """From a feature record's timestamp to its prediction's arrival at a `read_committed` reader."""
    backlog = Backlog(bench)
    with (
        backlog.fresh_outputs() as topics,
        closing(backlog.cluster.consumer({"group.id": "bench"})) as reader,
    ):
        reader.assign([TopicPartition(topics.predictions, 0, OFFSET_BEGINNING)])
        served = backlog.serve(topics, "--commit-interval", f"{interval}ms")
        replay = backlog.replay(bench.electricity(rows), "--label-delay", 1_000, "--rate", 5_000)
        read_at: list[float] = []
        while len(read_at) < rows and served.popen.poll() is None:
            count = len(reader.consume(10_000, 0.002))
            read_at += [1000 * time.time()] * count
        served.popen.terminate()
        served.wait()
        replay.wait()
    written_at = [message.timestamp()[1] for message in backlog.messages(topics.features)]
    excess = (np.array(read_at) - written_at)[rows * 2 // 5 :] - interval  # the rest waited for start-up
    return {"p99 above the interval, ms": np.percentile(excess, 99), "p50, ms": np.median(excess) + interval}


def latency(bench: Workspace) -> None:
    compare(
        {f"commit every {interval} ms": partial(_delays, bench, interval) for interval in (10, 100, 1_000)}
    )


def intervals(bench: Workspace) -> None:
    backlog = Backlog(bench).filled(bench.electricity(MILLION // 2))
    flags = {f"commit every {ms} ms": ("--commit-interval", f"{ms}ms") for ms in (10, 100, 1_000)}
    compare({name: partial(_served, backlog, MILLION // 2, *flag) for name, flag in flags.items()})


def _accuracy(bench: Workspace, count: int, delay: int) -> Figures:
    backlog, codec = Backlog(bench, count).filled(bench.electricity(), delay), Codec("avro")
    with backlog.fresh_outputs() as topics:
        backlog.serve(topics, "--stop-at-end").wait()
        truth = {
            one.key(): codec.decode("labels", one.value())["label"] for one in backlog.messages(topics.labels)
        }
        sent = {
            one.key(): codec.decode("predictions", one.value())["prediction"]
            for one in backlog.messages(topics.predictions)
        }
    return {"accuracy": 100 * np.mean([said == truth[key] for key, said in sent.items() if said is not None])}


def partitions(bench: Workspace) -> None:
    backlogs = {count: Backlog(bench, count).filled(bench.electricity(MILLION)) for count in (1, 4, 16)}
    contenders = {
        f"{count} partitions": partial(_served, backlog, MILLION) for count, backlog in backlogs.items()
    }
    medians = compare(contenders | {"4, two instances": partial(_served, backlogs[4], MILLION, instances=2)})
    ratio(medians, "rows/s", "4, two instances", "4 partitions")
    cases = [(count, delay) for delay in (0, 1_000) for count in backlogs]
    compare(
        {
            f"{count} partitions, {delay} late": partial(_accuracy, bench, count, delay)
            for count, delay in cases
        },
        1,
    )


def _restored(backlog: Backlog) -> Figures:
    """Rows whose labels never come: the time to take them, and the time to restore them on an empty disk."""

    def seconds(log: str, first: str, last: str) -> float:
        entries = list(map(json.loads, log.splitlines()))
        start, end = (
            next(one["time"] for one in entries if word in one["message"]) for word in (first, last)
        )
        return (datetime.fromisoformat(end) - datetime.fromisoformat(start)).total_seconds()

    with backlog.fresh_outputs() as topics:
        topics = replace(topics, labels=f"{topics.stream}.labels")
        backlog.serve(topics, "--stop-at-end").wait()
        processing = MILLION / backlog.pace(topics, MILLION)["rows/s"]
        again = backlog.serve(topics, "--stop-at-end").wait()
    return {
        "process s": processing,
        "restore s": seconds(again.log, "Assigned", "restored"),
        "MB": again.megabytes,
    }


def state(bench: Workspace) -> None:
    """Throughput counts from the millionth row, when as many rows leave the waiting room as enter it."""
    source, rows = bench.electricity(5 * MILLION), 5 * MILLION
    few, many = Backlog(bench).filled(source), Backlog(bench).filled(bench.electricity(3 * MILLION), MILLION)
    short = Backlog(bench).filled(bench.electricity(MILLION))
    medians = compare(
        {
            "1,000 waiting, 1M rows": partial(_served, short, MILLION),
            "1,000 waiting, 5M rows": partial(_served, few, rows, warm_up=MILLION),
            "1,000,000 waiting, 3M rows": partial(_served, many, 3 * MILLION, warm_up=MILLION),
            "restoring 1,000,000": partial(_restored, short),
        }
    )
    ratio(medians, "rows/s", "1,000,000 waiting, 3M rows", "1,000 waiting, 5M rows")
    ratio(medians, "MB", "1,000 waiting, 5M rows", "1,000 waiting, 1M rows")


def _written_by_a_slow_stream(bench: Workspace, waiting: int = 100_000, seconds: int = 60) -> Figures:
    """Ten rows a second, each with the label of the oldest waiting row."""
    backlog, codec, generator = Backlog(bench), Codec("avro"), np.random.default_rng(0)
    # The waiting rows can all be queued before the broker has taken one.
    producer = backlog.cluster.producer({"linger.ms": 0, "queue.buffering.max.messages": 2 * waiting})
    now = int(1000 * time.time())

    def send(number: int) -> None:
        row = codec.encode_features(f"r{number}", generator.random(8).tolist(), now + number)
        producer.produce(backlog.inputs.features, row, f"r{number}")
        if (old := number - waiting) >= 0:
            label = codec.encode_label(f"r{old}", "ab"[old % 2], now + number)
            producer.produce(backlog.inputs.labels, label, f"r{old}")
        producer.poll(0)

    for number in range(waiting + 1_000):
        send(number)
    producer.flush()
    with backlog.fresh_outputs() as topics:
        backlog.serve(topics, "--stop-at-end").wait()
        stored = {one.key(): one.value() for one in backlog.messages(topics.state)}
        snapshot_bytes = sum(len(value or b"") for value in stored.values())
        measured = topics.state, topics.features, topics.labels
        before, served = np.array(list(map(backlog.bytes_in, measured))), backlog.serve(topics)
        time.sleep(15)  # to start
        for number in range(waiting + 1_000, waiting + 1_000 + 10 * seconds):
            send(number)
            time.sleep(0.1)
        time.sleep(1)
        state, *inputs = np.array(list(map(backlog.bytes_in, measured))) - before
        records = {one.key() for one in backlog.messages(topics.state)} - stored.keys()
        served.popen.terminate()
        served.wait()
    # No snapshot falls due in so short a run. One does after this many records, which it then tombstones.
    share = len(records) / records_between_snapshots(snapshot_bytes)
    later = share * snapshot_bytes + sum(map(len, records))
    return {"state/input": state / sum(inputs), "with its share of a snapshot": (state + later) / sum(inputs)}


def state_writes(bench: Workspace) -> None:
    compare({"100,000 waiting, 10 rows/s": partial(_written_by_a_slow_stream, bench)}, 1)

"""What `--history` and a challenger cost `serve`, and how fast a rewind is."""

import resource
from collections.abc import Callable
from functools import partial

from benchmarks.harness import DRIFTLINE, Figures, Process, Workspace, compare, ratio
from benchmarks.streams import Backlog
from driftline.pipeline.kafka.topics.names import Topics, partition_count
from driftline.schemas.codec import Codec

ROWS = 150_000
SPEED = "rows per CPU s"


def history(bench: Workspace) -> None:
    backlog = Backlog(bench).filled(bench.electricity(ROWS))
    variants = {
        "serve": (),
        "--history": ("--history", "1d"),
        "--challenger sgd": ("--challenger", "other=sgd"),
        "--challenger kalman-adl": ("--challenger", "other=kalman-adl"),
    }
    medians = compare({name: partial(cost, backlog, *flags) for name, flags in variants.items()})
    for name in list(variants)[1:]:
        ratio(medians, SPEED, name, "serve")


def cost(backlog: Backlog, *flags: str) -> Figures:
    """A second run has nothing to do, so its CPU time is that of starting up, which is subtracted."""
    with backlog.fresh_outputs() as topics:
        serve = partial(backlog.serve, topics, "--stop-at-end", *flags)
        figures = {SPEED: ROWS / (_cpu_seconds(serve) - _cpu_seconds(serve))}
        for role in ("predictions", "state", "outcomes", "models"):
            if partition_count(backlog.cluster, topic := getattr(topics, role)):
                figures[f"{role} B/row"] = _bytes(backlog, topic) / ROWS
        if "--history" in flags:
            rewind = partial(_rewind, backlog, topics)
            figures["rewound rows per CPU s"] = ROWS / (_cpu_seconds(rewind) - _cpu_seconds(serve))
            backlog.cluster.admin().delete_topics([topics.outcomes, topics.models])
    return figures


def _rewind(backlog: Backlog, topics: Topics) -> Process:
    """Leaves out the first label, and so relearns all the others."""
    time = Codec("avro").decode("labels", next(backlog.messages(topics.labels)).value())["event_time"]
    where = "--bootstrap-servers", backlog.address, "--stream", topics.stream
    return Process([*DRIFTLINE, "model", "rewind", "--yes", "--ignore-labels", f"{time}..{time}", *where])


def _cpu_seconds(start: Callable[[], Process]) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    start().wait()
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def _bytes(backlog: Backlog, topic: str) -> int:
    """Of keys, values and headers, before the producer's compression."""
    return sum(
        len(message.key() or b"")
        + len(message)
        + sum(len(name) + len(value or b"") for name, value in message.headers() or ())
        for message in backlog.messages(topic)
    )

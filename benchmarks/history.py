"""What `--history`, a challenger and the walkthrough's settings cost `serve`, and how fast a rewind is."""

import re
import resource
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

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


def walkthrough(bench: Workspace) -> None:
    """With the page's own config file, on 100 days of payments, so that most rows reach the end of their window."""
    here, config = Path(__file__).parent, bench.folder / "fraud.toml"
    config.write_text(re.split("```(?:toml)?", (here.parent / "docs" / "walkthrough.md").read_text())[1])
    backlogs = {rows: Backlog(bench) for rows in (3_000, 300_000)}
    for rows, backlog in backlogs.items():
        backlog.replay("payments", "--limit", rows, "--format", "json").wait()

    def serve(backlog: Backlog, topics: Topics, rows: int) -> Process:
        return backlog.serve(topics, "--stop-at-end", "--config", config)

    def loop(backlog: Backlog, topics: Topics, rows: int) -> Process:
        names = topics.features, topics.labels, topics.predictions
        return Process([sys.executable, here / "peers" / "mapped_loop.py", backlog.address, *names, rows])

    def measure(start: Callable[[Backlog, Topics, int], Process]) -> Figures:
        """The short backlog stands for start-up."""
        seconds = []
        for rows, backlog in backlogs.items():
            with backlog.fresh_outputs() as topics:
                seconds.append(_cpu_seconds(partial(start, backlog, topics, rows)))
        return {SPEED: (max(backlogs) - min(backlogs)) / (seconds[1] - seconds[0])}

    measure(serve)  # compiles the kernels
    medians = compare({"serve": partial(measure, serve), "bare loop": partial(measure, loop)})
    ratio(medians, SPEED, "serve", "bare loop")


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

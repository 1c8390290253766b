"""The benchmarks of `serve --shared-model`: what it does for accuracy, and what each of its roles costs."""

import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import pyarrow.compute
import pyarrow.parquet

from benchmarks.harness import DRIFTLINE, Figures, Process, Workspace, compare, ratio
from benchmarks.streams import Backlog
from driftline.pipeline.core.choice import LearnerChoice
from driftline.pipeline.core.settings import TaskSettings
from driftline.pipeline.kafka.client.offsets import end_offsets, member_count
from driftline.pipeline.kafka.history import follower
from driftline.pipeline.kafka.history.settings import HistorySettings
from driftline.pipeline.kafka.service.loop import Service
from driftline.pipeline.kafka.service.settings import ServiceSettings, group_of
from driftline.pipeline.kafka.shared import pacing
from driftline.pipeline.kafka.shared.trainer import Trainer
from driftline.pipeline.kafka.topics.layout import copies_of
from driftline.pipeline.kafka.topics.names import Topics
from driftline.schemas.codec import Codec

PARTITIONS = 16
ROWS = int(os.environ.get("ROWS", "3500"))
_WINDOW = 30 * 86_400_000


class Source(NamedTuple):
    path: Path | str
    flags: tuple[object, ...]
    rate: int = 50  # rows a second, live


def _timed(name: str) -> Source:
    path = Path(os.environ["DRIFTLINE_DATA_DIR"]) / "streams" / f"{name}.parquet"
    return Source(path, ("--time-column", "time", "--label-time-column", "label_time"))


def _quality(backlog: Backlog, topics: Topics) -> Figures:
    """Over the last 80% of the rows."""
    codec = Codec("avro")
    truth = {
        one.key(): codec.decode("labels", one.value())["label"] for one in backlog.messages(topics.labels)
    }
    sent = [
        (one.key(), codec.decode("predictions", one.value())) for one in backlog.messages(topics.predictions)
    ]
    if sorted(key for key, _ in sent) != sorted(truth):
        raise RuntimeError("a row was not predicted exactly once")
    late = sorted(sent, key=lambda one: one[1]["event_time"])[len(sent) // 5 :]
    chances = [said["probabilities"].get(truth[key], 0.5) for key, said in late]
    return {
        "log loss x 100": -100 * np.log(np.maximum(chances, 1e-7)).mean(),
        "mean version": np.mean([said["model_version"] for _, said in late]),
        "accuracy": 100 * np.mean([said["prediction"] == truth[key] for key, said in late]),
    }


def _from_a_backlog(bench: Workspace, source: Source, partitions: int) -> Figures:
    """Separate models give the same from a backlog as live."""
    backlog = Backlog(bench, partitions)
    backlog.replay(source.path, *source.flags, "--limit", ROWS).wait()
    with backlog.fresh_outputs() as topics:
        backlog.serve(topics, "--stop-at-end", "--join-window", f"{_WINDOW}ms").wait()
        return _quality(backlog, topics)


def _live(bench: Workspace, source: Source) -> Figures:
    backlog, flags = Backlog(bench, PARTITIONS), ("--shared-model", "--join-window", f"{_WINDOW}ms")
    with backlog.fresh_outputs() as topics:
        with ExitStack() as running:
            for core in range(2):
                instance = backlog.serve(topics, *flags, core=core)
                running.callback(instance.wait)
                running.callback(instance.popen.terminate)
            while member_count(backlog.cluster, group_of(topics.stream, None)) < 2:
                time.sleep(0.5)
            places = [(topics.models, 0), *((topics.state, number) for number in range(PARTITIONS))]
            while not all(end_offsets(backlog.cluster, places, committed=True).values()):
                time.sleep(0.5)
            time.sleep(5)  # for the second instance to load its partitions
            backlog.replay(source.path, *source.flags, "--limit", ROWS, "--rate", source.rate).wait()
            while sum(1 for _ in backlog.messages(topics.predictions)) < ROWS:
                time.sleep(2)
        return _quality(backlog, topics)


def accuracy(bench: Workspace) -> None:
    sources = {
        "ratings": _timed("ratings")._replace(rate=20),  # its labels come only a few rows late
        "flights": _timed("flights"),
        "electricity": Source("electricity", ()),
        "electricity, late": Source("electricity", ("--label-delay", 1_000)),
    }
    for name in os.environ.get("STREAMS", ";".join(sources)).split(";"):
        source = sources[name]
        print(f"{name}: the first {ROWS:,} rows, live at {source.rate} a second")
        medians = compare(
            {
                "1 partition": partial(_from_a_backlog, bench, source, 1),
                "16, separate": partial(_from_a_backlog, bench, source, PARTITIONS),
                "16, shared, live": partial(_live, bench, source),
            },
            1,
        )
        ratio(medians, "log loss x 100", "16, shared, live", "1 partition")


@contextmanager
def _timing(owner: object, name: str, seconds: list[float]) -> Iterator[None]:
    """Note the CPU time of each call of a function, on whichever thread."""
    function: Callable[..., Any] = getattr(owner, name)

    def timed(*arguments: Any) -> Any:
        started = time.thread_time()
        result = function(*arguments)
        seconds.append(time.thread_time() - started)
        return result

    with patch.object(owner, name, timed):
        yield


def _costs(
    model: Path, backlog: Backlog, rows: int, sample: float = 1.0, repartition: int | None = None
) -> Figures:
    """In this process, so that the roles can be told apart. The total includes the Kafka client's threads."""
    join = TaskSettings(window=_WINDOW, train_sample=sample)
    settings = ServiceSettings(
        learner=LearnerChoice(model_file=model),
        join=join,
        history=HistorySettings(shared=True),
        stop_at_end=True,
    )
    spent: dict[str, list[float]] = defaultdict(list)
    with backlog.fresh_outputs() as topics, ExitStack() as stack:
        stack.enter_context(_timing(Trainer, "_learn", spent["learn"]))
        stack.enter_context(_timing(Trainer, "_start_checkpoint", spent["publish"]))
        stack.enter_context(_timing(follower, "unpack_checkpoint", spent["load"]))
        stack.enter_context(patch.object(pacing, "_LEAST_LEAD", pacing._MOST_LEAD))  # as for an old model
        started = time.process_time()
        Service(backlog.cluster, topics, Codec("avro"), replace(settings, repartition=repartition)).run()
        rest = time.process_time() - started - sum(map(sum, spent.values()))
        size = {
            role: backlog.bytes_in(getattr(topics, role)) for role in ("predictions", "outcomes", "models")
        }
        return {
            "partition µs/row": 1e6 * rest / rows,
            "trainer µs/label": 1e6 * sum(spent["learn"]) / (rows * sample),
            "publish ms": 1e3 * np.median(spent["publish"]),
            "load ms": 1e3 * np.median(spent["load"]),
            "model kB": size["models"] / len(spent["publish"]) / 1e3,
            "input B/row": sum(map(backlog.bytes_in, (topics.features, topics.labels))) / rows,
            "copies B/row": sum(map(backlog.bytes_in, copies_of(topics))) / rows if repartition else 0,
            "predictions B/row": size["predictions"] / rows,
            "outcomes B/row": size["outcomes"] / rows,
            "state B/row": backlog.bytes_in(topics.state) / rows,
        }


def _year_after_year(source: Source, rows: int, path: Path) -> Path:
    """The stream again and again, each time a year later."""
    table, years = pyarrow.parquet.read_table(source.path), []
    while len(years) * len(table) < rows:
        years.append(table)
        for name in ("time", "label_time"):
            later = pyarrow.compute.add(table[name], timedelta(days=365)).cast(table[name].type)
            table = table.set_column(table.column_names.index(name), name, later)
    pyarrow.parquet.write_table(pyarrow.concat_tables(years).slice(0, rows), path)
    return path


def costs(bench: Workspace) -> None:
    """Over enough rows for each partition to write several snapshots, as one in service does."""
    rows, source, backlog, few = 1_000_000, _timed("flights"), Backlog(bench, 2), Backlog(bench, 2)
    backlog.replay(_year_after_year(source, rows, bench.folder / "years.parquet"), *source.flags).wait()
    few.replay(source.path, *source.flags, "--limit", 1_000).wait()
    model = bench.folder / "flights.model"  # a new model has no answers yet, and so costs too little
    Process([*DRIFTLINE, "evaluate", source.path, *source.flags, "--save-model", model]).wait()
    _costs(model, few, 1_000)  # loads the kernels
    measure = partial(_costs, model, backlog, rows)
    compare(
        {
            "every row learned": measure,
            "--train-sample 0.01": partial(measure, 0.01),
            "the same, --repartition": partial(measure, 0.01, 2),
        }
    )

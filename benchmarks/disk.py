"""`serve` with a month of rows waiting on disk, against the same stream at a size that fits in memory."""

import json
import os
import shutil
import time
from collections import defaultdict
from contextlib import closing
from datetime import datetime
from functools import partial
from pathlib import Path

import numpy as np
from confluent_kafka import TopicPartition

from benchmarks.harness import Figures, Process, Workspace, compare, ratio
from benchmarks.streams import Backlog
from driftline.pipeline.kafka.topics.names import Topics
from driftline.schemas.codec import Codec

WAITING = int(os.environ.get("WAITING", "30000000"))

_DAY = 86_400_000
_WINDOW, _START = 30 * _DAY, 1_767_225_600_000
_IN_MEMORY = 1_000_000
_FLAGS = (
    "--join-window",
    "30d",
    "--default-label",
    "ok",
    "--positive-label",
    "fraud",
    "--instance-id",
    "bench",
)
_ROWS_AT_ONCE = 100_000


def _fill(backlog: Backlog, waiting: int, rows: int) -> int:
    """Rows of 8 random numbers, of which 1% are reported after about a week. Gives their bytes."""
    codec, generator, producer = Codec("avro"), np.random.default_rng(0), backlog.cluster.producer({})
    reports, size, gap = defaultdict[int, list[tuple[int, str]]](list), 0, _WINDOW / waiting
    for first in range(0, rows, _ROWS_AT_ONCE):
        values, numbers = generator.normal(size=(_ROWS_AT_ONCE, 8)), np.arange(first, first + _ROWS_AT_ONCE)
        ids, times = (
            [f"r{number:09}" for number in numbers.tolist()],
            _START + (numbers * gap).astype(np.int64),
        )
        for row in np.flatnonzero(values[:, 0] + generator.normal(size=len(values)) > 3.29).tolist():
            at = int(times[row] + min(generator.lognormal(np.log(7), 0.7), 29) * _DAY)
            reports[int((at - _START) / gap) // _ROWS_AT_ONCE].append((at, ids[row]))
        messages = [
            (backlog.inputs.features, *one)
            for one in zip(_encoded(codec, ids, values, times), ids, strict=True)
        ]
        for at, name in sorted(reports.pop(first // _ROWS_AT_ONCE, [])):
            messages.append((backlog.inputs.labels, codec.encode_label(name, "fraud", at), name))
        for start in range(0, len(messages), 50_000):
            for topic, value, key in messages[start : start + 50_000]:
                producer.produce(topic, value, key)
                size += len(key) + len(value)
            producer.flush()
    return size


def _encoded(codec: Codec, ids: list[str], values: np.ndarray, times: np.ndarray) -> list[bytes]:
    """Copies of the first record with other contents, since encoding each would take longer than serving it."""
    names = [f"feature_{column}" for column in range(values.shape[1])]
    first = codec.encode_features(ids[0], dict(zip(names, values[0].tolist(), strict=True)), int(times[0]))
    varints = (2 * times[:, None] >> 7 * np.arange(6) & 0x7F | [0x80] * 5 + [0]).astype(np.uint8)
    records = np.tile(np.frombuffer(first, np.uint8), (len(ids), 1))
    for column in (np.array(ids, "S"), varints, *values.T):
        fields = np.ascontiguousarray(column).view(np.uint8).reshape(len(ids), -1)
        start = first.index(fields[0].tobytes())
        records[:, start : start + fields.shape[1]] = fields
    return records.view(f"V{len(first)}").ravel().tolist()


def _watch(backlog: Backlog, topics: Topics, served: Process, rows: int) -> np.ndarray:
    """The time, the predictions that a reader could see, and the resident bytes, each time that those moved."""
    seen, place = [(0.0, 0, 0)], TopicPartition(topics.predictions, 0)
    with closing(backlog.cluster.consumer({"group.id": "bench"})) as consumer:
        # Commit markers have offsets too, so the end shows only in the quiet that follows it.
        while seen[-1][1] < rows or time.monotonic() < seen[-1][0] + 3:
            if served.popen.poll() is not None:
                served.wait()
            if (end := consumer.get_watermark_offsets(place, 60)[1]) > seen[-1][1]:
                pages = int(Path(f"/proc/{served.popen.pid}/statm").read_text().split()[1])
                seen.append((time.monotonic(), end, pages * os.sysconf("SC_PAGE_SIZE")))
            time.sleep(0.05)
    return np.array(seen[1:])


def _seconds_to_restore(backlog: Backlog, topics: Topics, *flags: object) -> float:
    """From the start of the process."""
    started, log = time.time(), backlog.serve(topics, "--stop-at-end", *flags).wait().log
    restored = next(json.loads(line)["time"] for line in log.splitlines() if "restored:" in line)
    return datetime.fromisoformat(restored).timestamp() - started


def _served(bench: Workspace, waiting: int) -> Figures:
    backlog, rows, folder = Backlog(bench), waiting * 11 // 10, bench.folder / "state"
    input_bytes, flags = _fill(backlog, waiting, rows), (*_FLAGS, "--state-dir", folder)
    with backlog.fresh_outputs() as topics:
        served = backlog.serve(topics, *flags)
        times, done, resident = _watch(backlog, topics, served, rows).T
        peak = served.kill()
        live, steady = done > rows // 20, done > waiting
        second, last = (
            resident[(done > part * waiting / 3) & (done < (part + 1) * waiting / 3)] for part in (1, 2)
        )
        figures = {
            "rows/s": np.ptp(done[live]) / np.ptp(times[live]),
            "rows/s as windows end": np.ptp(done[steady]) / np.ptp(times[steady]),
            "longest gap ms": 1000 * np.diff(times[live]).max(),
            "peak MB": peak,
            "more bytes of memory a row": (np.median(last) - np.median(second)) / (waiting / 3),
            "state bytes an input byte": backlog.bytes_in(topics.state) / input_bytes,
            "input bytes a row": input_bytes / rows,
            "disk bytes a row": sum(path.stat().st_size for path in folder.rglob("*")) / waiting,
            "restart after a kill s": _seconds_to_restore(backlog, topics, *flags),
        }
        shutil.rmtree(folder)
        rebuild = _seconds_to_restore(backlog, topics, *flags)
        shutil.rmtree(folder)
        state = backlog.status(topics)
    return figures | {
        "live state bytes a row": state["state_bytes"] / waiting,
        "rebuild s": rebuild,
        "rebuild over processing": rebuild / np.ptp(times),
    }


def disk(bench: Workspace) -> None:
    names = {f"{waiting:,} waiting": waiting for waiting in (_IN_MEMORY, WAITING)}
    medians = compare({name: partial(_served, bench, waiting) for name, waiting in names.items()}, repeats=1)
    for figure in ("rows/s", "rows/s as windows end"):
        ratio(medians, figure, *reversed(names))

"""The monitors: what they cost in the service, what they find, and how near their estimate comes."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import Figures, Process, Workspace, compare
from benchmarks.streams import Backlog
from driftline.models.base.registry import create_learner
from driftline.models.inputs.rows import Rows
from driftline.models.inputs.tables import rows_of
from driftline.pipeline.core.monitors.inputs.monitor import InputMonitor
from driftline.pipeline.core.monitors.monitors import Monitors
from driftline.pipeline.core.offline import run_offline
from driftline.pipeline.core.settings import TaskSettings
from driftline.pipeline.core.task import Task
from driftline.pipeline.datasets.arrivals import open_arrivals
from driftline.pipeline.datasets.settings import SourceSettings
from driftline.schemas.messages import FeatureBatch, LabelBatch

STREAMS = ("flights", "ratings", "bank", "cards")
FAULTS: dict[str, tuple[tuple[str, ...], Callable[[Any], Any] | None]] = {
    "times 100": (("distance", "hour", "temp", "humid", "wind_speed", "pressure"), lambda x: x * 100),
    "over 1,000": (("distance", "hour", "temp", "humid", "wind_speed", "pressure"), lambda x: x / 1000),
    "in quotes": (("distance", "hour", "temp", "humid", "wind_speed", "pressure"), str),
    "null": (("distance", "temp", "pressure", "carrier", "tailnum", "dest"), lambda _: None),
    "stuck": (("distance", "temp", "pressure", "carrier", "tailnum", "dest"), None),
    "another case": (("carrier", "flight", "tailnum", "origin", "dest", "weekday"), str.swapcase),
}


def cost(bench: Workspace) -> None:
    rows = 300_000
    backlog = Backlog(bench).filled(bench.electricity(rows))
    compare({name: partial(_share_of_the_loop, backlog, name) for name in ("kalman-adl", "sgd")})


def _share_of_the_loop(backlog: Backlog, learner: str) -> Figures:
    with backlog.fresh_outputs() as topics:
        where = "--bootstrap-servers", backlog.address, "--stream", topics.stream, "--metrics-port", 0
        inputs = "--features-topic", topics.features, "--labels-topic", topics.labels
        flags = "--learner", learner, "--positive-label", "UP", "--stop-at-end"
        done = Process([sys.executable, "-m", __name__, "serve", *where, *inputs, *flags]).wait()
    return json.loads(done.output.splitlines()[-1])


def _serve_timed() -> None:
    """Runs the command line, and prints the monitors' share of the process's CPU time from the first rows on."""
    from driftline.pipeline.cli.main import main

    spent, first, last = 0.0, 0.0, 0.0

    def timed(method: Callable[..., Any]) -> Callable[..., Any]:
        def call(monitors: Monitors, *arguments: Any) -> Any:
            nonlocal spent, first, last
            started = time.thread_time()
            result = method(monitors, *arguments)
            if monitors._inputs.rows > 10_000:
                spent, last = spent + time.thread_time() - started, time.process_time()
                first = first or last
            return result

        return call

    for name in ("observe", "status", "state"):
        setattr(Monitors, name, timed(getattr(Monitors, name)))
    try:
        main()
    finally:
        print(json.dumps({"% of the service's CPU": 100 * spent / (last - first)}))


def findings(bench: Workspace) -> None:
    """The streams are looked for in DRIFTLINE_DATA_DIR/streams."""
    folder = Path(os.environ.get("DRIFTLINE_DATA_DIR", ".")) / "streams"
    for name in STREAMS:
        if not (path := folder / f"{name}.parquet").exists():
            print(f"Skipped: there is no {path}")
            continue
        source = SourceSettings(
            str(path), time_column="time", label_time_column="label_time", keep_texts=True
        )
        stream = FeatureBatch.concatenate([arrival.features for arrival in open_arrivals(source)])
        drawn = np.random.default_rng(0).integers(len(stream), size=1_000_000)
        shuffled = replace(stream.rows, texts=None).take(drawn)
        events = InputMonitor().observe(shuffled, np.arange(len(drawn))).events
        print(f"{name}: {len(events)} events in a million shuffled rows")
        for event in InputMonitor().observe(stream.rows, stream.times).events:
            print(f"  in order, at row {event.row:,}: {event.feature} {event.change}. {event.detail}")
        if name == "flights":
            for fault in FAULTS:
                delays = list(_rows_until_named(stream, fault))
                print(f"  {fault}: named after {np.median(delays):.0f} rows ({min(delays)} to {max(delays)})")


def _rows_until_named(stream: FeatureBatch, fault: str) -> Iterator[float]:
    columns, damage = FAULTS[fault]
    for start in (20_100, 45_030, 70_210, 95_170):
        for column in columns:
            records = stream.rows[start : start + 2_000].records()
            values = [record[column] for record in records if column in record]
            for record in records:
                if column in record:
                    record[column] = damage(record[column]) if damage else values[0]
            monitor = InputMonitor()
            monitor.observe(stream.rows[:start], stream.times)
            events = monitor.observe(rows_of(records), stream.times[start:]).events
            yield next((event.row + 1 for event in events if event.feature == column), np.inf)


def estimate(bench: Workspace) -> None:
    """The inputs drift towards the boundary of a fixed concept and back, while labels are 20,000 rows late."""
    compare({"kalman-adl": partial(_estimation_errors, bench.folder, iter(range(100)))})


def _estimation_errors(
    folder: Path, seeds: Iterator[int], chunk: int = 5_000, delay: int = 20_000
) -> Figures:
    seed, count, shift_start = next(seeds), 120_000, 70_000
    random = np.random.default_rng(seed)
    x = random.normal(size=(count, 5))
    x[:, 0] += 2 - 2 * np.sin(np.pi * np.clip((np.arange(count) - shift_start) / (count - shift_start), 0, 1))
    truth = random.random(count) < 1 / (1 + np.exp(-(2 * x[:, 0] + x[:, 1] * x[:, 2] + np.sin(2 * x[:, 3]))))
    ids, times = [str(row) for row in range(count)], 2 * np.arange(count)
    features = FeatureBatch(ids, times, Rows.from_matrix(x))
    labels = LabelBatch(ids, times + 2 * delay + 1, ["yes" if one else "no" for one in truth])

    task = Task(create_learner("kalman-adl", seed), TaskSettings(positive_label="yes"))
    scores, totals = [], []
    for start in range(0, count, chunk):
        due = labels[max(start - delay, 0) : max(start + chunk - delay, 0)]
        for processed in run_offline(task, [(features[start : start + chunk], due)]):
            batch = processed.predictions
            known = "yes" in batch.classes
            scores += (
                batch.probabilities[:, batch.classes.index("yes")].tolist() if known else [0] * len(batch)
            )
        totals.append(task.status().monitors.estimate.total_correct)
    first = shift_start // chunk
    correct = ((np.array(scores) > 0.5) == truth).reshape(-1, chunk).mean(axis=1)
    estimates = {"Driftline": np.diff(totals)[first - 1 :] / chunk}
    estimates["the labels known by then"] = correct[first - delay // chunk : -delay // chunk]
    if python := os.environ.get("NANNYML_PYTHON"):
        np.savez(path := folder / "predictions.npz", scores=scores, truth=truth)
        reference = (
            shift_start - delay - 20_000,
            shift_start - delay,
        )  # the latest rows whose labels were known
        script = Path(__file__).parent / "peers" / "nannyml_estimate.py"
        command = [python, script, path, *reference, shift_start, chunk]
        estimates["NannyML"] = json.loads(subprocess.check_output(list(map(str, command))))
    errors = {name: 100 * np.abs(np.array(values) - correct[first:]) for name, values in estimates.items()}
    return {
        "fall in accuracy, points": 100 * np.ptp(correct[first:]),
        **{f"{name}, mean error": error.mean() for name, error in errors.items()},
        **{f"{name}, worst": error.max() for name, error in errors.items()},
    }


if __name__ == "__main__":
    _serve_timed()

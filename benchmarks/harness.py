"""Runs contenders in turns, each on one core, and prints medians with their spread. Linux only."""

import csv
import os
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryFile
from typing import NamedTuple

from driftline.pipeline.datasets.arrivals import open_arrivals
from driftline.pipeline.datasets.settings import SourceSettings
from driftline.pipeline.devbroker.local import LocalBroker

CORES = sorted(os.sched_getaffinity(0))
REPEATS = int(os.environ.get("REPEATS", "3"))
DRIFTLINE = [str(Path(sys.executable).with_name("driftline"))]
ELECTRICITY_ROWS = 45_312

Figures = Mapping[str, float]


class Finished(NamedTuple):
    output: str
    log: str
    seconds: float
    megabytes: float  # peak resident memory


class Process:
    def __init__(self, command: Sequence[object], cores: Sequence[int] = CORES[:1]) -> None:
        self._files = TemporaryFile("w+"), TemporaryFile("w+")  # noqa: SIM115
        self._started = time.perf_counter()
        pinned = ["taskset", "--cpu-list", ",".join(map(str, cores)), *map(str, command)]
        self.popen = subprocess.Popen(pinned, stdout=self._files[0], stderr=self._files[1])

    def wait(self) -> Finished:
        peak = 0
        while self.popen.poll() is None:
            peak = max(peak, self._peak_kilobytes())
            time.sleep(0.002)
        seconds = time.perf_counter() - self._started
        output, log = ((file.seek(0), file.read(), file.close())[1] for file in self._files)
        if self.popen.returncode:
            sys.exit(f"{self.popen.args} failed:\n{log}")
        return Finished(output, log, seconds, peak * 1024 / 1e6)

    def kill(self) -> float:
        """Gives its peak resident memory, in megabytes."""
        peak = self._peak_kilobytes()
        self.popen.kill()
        self.popen.wait()
        return peak * 1024 / 1e6

    def _peak_kilobytes(self) -> int:
        """From /proc, because getrusage also counts the parent's memory at the fork."""
        lines = Path(f"/proc/{self.popen.pid}/status").read_text().splitlines()
        return next((int(line.split()[1]) for line in lines if line.startswith("VmHWM")), 0)


class Workspace(ExitStack):
    """What the suites share: scratch files and a broker."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.folder = folder

    @cached_property
    def address(self) -> str:
        """An uncompacted topic shows all that was written, and is the most that a rebuild can have to read."""
        uncompacted = {"log.cleaner.min.compaction.lag.ms": 86_400_000}
        return self.enter_context(LocalBroker(properties=uncompacted)).bootstrap_servers

    def electricity(self, rows: int = ELECTRICITY_ROWS, copies: int = 1) -> Path:
        """As CSV, repeated to `rows`, with `copies` of each column. Every contender reads `day` as a number."""
        path = self.folder / f"electricity-{rows}-{copies}.csv"
        if not path.exists():
            arrivals = list(open_arrivals(SourceSettings("electricity")))
            records = [dict(record) for arrival in arrivals for record in arrival.records()]
            labels = [label for arrival in arrivals for label in arrival.labels.labels]
            lines = [
                [*list(record.values()) * copies, label]
                for record, label in zip(records, labels, strict=True)
            ]
            with path.open("w", newline="") as file:
                writer = csv.writer(file)
                writer.writerow(
                    [*(f"{name}{copy or ''}" for copy in range(copies) for name in records[0]), "class"]
                )
                writer.writerows(islice(cycle(lines), rows))
        return path


def compare(
    contenders: Mapping[str, Callable[[], Figures]], repeats: int = REPEATS
) -> dict[str, dict[str, float]]:
    """Print and return each contender's medians. They take turns, so that they share the machine's moods."""
    samples: dict[str, dict[str, list[float]]] = {name: defaultdict(list) for name in contenders}
    for _ in range(repeats):
        for name, measure in contenders.items():
            for figure, value in measure().items():
                samples[name][figure].append(value)
    for name, figures in samples.items():
        cells = (
            f"{figure} {_number(statistics.median(values))} ({_number(min(values))} to {_number(max(values))})"
            for figure, values in figures.items()
        )
        print(f"{name:<28}{'; '.join(cells)}", flush=True)
    return {
        name: {figure: statistics.median(values) for figure, values in figures.items()}
        for name, figures in samples.items()
    }


def parquet_files(folder: str) -> list[Path]:
    """Those in this folder of the public data sets. It says so if there are none."""
    paths = sorted(Path(os.environ.get("DRIFTLINE_DATA_DIR", "."), folder).glob("*.parquet"))
    if not paths:
        print(f"Skipped: $DRIFTLINE_DATA_DIR/{folder} holds no Parquet file.")
    return paths


def ratio(medians: Mapping[str, Figures], figure: str, ours: str, theirs: str) -> None:
    print(
        f"=> {figure}, {ours} / {theirs}: {medians[ours][figure] / medians[theirs][figure]:.2f}", flush=True
    )


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 200 else f"{value:.2f}"

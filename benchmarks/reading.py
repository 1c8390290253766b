"""The time to read a CSV file, beside the time to learn from it."""

import time
from functools import partial
from pathlib import Path

from benchmarks.harness import ELECTRICITY_ROWS, Figures, Workspace, compare, ratio
from driftline.pipeline.core.choice import LearnerChoice
from driftline.pipeline.core.offline import compile_kernels, run_offline
from driftline.pipeline.core.settings import TaskSettings
from driftline.pipeline.core.task import Task
from driftline.pipeline.datasets.arrivals import open_arrivals
from driftline.pipeline.datasets.builtin.downloads import folders
from driftline.pipeline.datasets.settings import SourceSettings

_MONTH = 30 * 24 * 60 * 60 * 1000


def _read(source: SourceSettings) -> Figures:
    started = time.process_time()
    rows = sum(len(arrival.features) for arrival in open_arrivals(source))
    return {"CPU µs a row": 1e6 * (time.process_time() - started) / rows}


def _learn(source: SourceSettings) -> Figures:
    pairs = [(arrival.features, arrival.labels) for arrival in open_arrivals(source)]
    task = Task(LearnerChoice().fresh(), TaskSettings(window=_MONTH))
    compile_kernels(task.learner)
    started = time.process_time()
    rows = sum(len(processed.predictions) for processed in run_offline(task, pairs))
    return {"CPU µs a row": 1e6 * (time.process_time() - started) / rows}


def _as_csv(parquet: Path, folder: Path) -> Path:
    from pyarrow.csv import write_csv
    from pyarrow.parquet import read_table

    write_csv(read_table(parquet), path := folder / f"{parquet.stem}.csv")
    return path


def reading(bench: Workspace) -> None:
    """Electricity is plain numbers. The other two have quoted ids, and two columns of ISO 8601 times."""
    sources = {"electricity": SourceSettings(str(bench.electricity(10 * ELECTRICITY_ROWS)))}
    for name in ("flights", "cards"):
        if (path := folders()[0] / "streams" / f"{name}.parquet").is_file():
            csv = str(_as_csv(path, bench.folder))
            sources[name] = SourceSettings(csv, time_column="time", label_time_column="label_time")
        else:
            print(f"Left out, since it is absent: {path}")
    for name, source in sources.items():
        medians = compare({f"read {name}": partial(_read, source), f"learn {name}": partial(_learn, source)})
        ratio(medians, "CPU µs a row", f"read {name}", f"learn {name}")

"""`kalman-adl` on streams with ids or text: its log loss and speed beside the peers, and its memory as ids pile up."""

import json
import sys
from collections.abc import Iterator
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
import pyarrow.parquet

from benchmarks.harness import DRIFTLINE, Figures, Process, Workspace, compare, parquet_files, ratio
from benchmarks.peers.words import least_log_loss

_DELAYS = ["--time-column", "time", "--label-time-column", "label_time", "--join-window", "30d"]
_ID_COLUMNS = 4


def streams(bench: Workspace) -> None:
    """Each Parquet file in `$DRIFTLINE_DATA_DIR/streams`. Each repeat has the next seed."""
    for path in parquet_files("streams"):
        print(path.stem)
        peers = {peer: partial(_peer, peer, path) for peer in ("vowpal-wabbit", "lightgbm")}
        medians = compare({"kalman-adl": partial(_evaluate, path, count())} | peers)
        ratio(medians, "rows/s", "kalman-adl", "vowpal-wabbit")


def text(bench: Workspace) -> None:
    """Each Parquet file in `$DRIFTLINE_DATA_DIR/text`. Each repeat has the next seed."""
    for path in parquet_files("text"):
        print(path.stem)
        compare({"kalman-adl": partial(_evaluate, path, count()), "vowpal-wabbit": partial(_on_words, path)})


def _evaluate(path: Path, seeds: Iterator[int]) -> Figures:
    """The log loss is over the last 80% of the rows: that of all, less that of the first fifth."""
    command = [*DRIFTLINE, "evaluate", path, *_DELAYS, "--seed", next(seeds), "--json"]
    whole = json.loads(Process(command).wait().output)
    start = json.loads(Process([*command, "--limit", whole["rows"] // 5]).wait().output)
    loss = whole["log_loss"] * whole["scored"] - start["log_loss"] * start["scored"]
    return {
        "rows/s": whole["rows_per_second"],
        "log loss × 1000": 1000 * loss / (whole["scored"] - start["scored"]),
    }


def _on_words(path: Path) -> Figures:
    return {"log loss × 1000": 1000 * least_log_loss(path)}


def _peer(peer: str, path: Path) -> Figures:
    figures: Figures = json.loads(
        Process([sys.executable, "-m", "benchmarks.peers.delayed", peer, path]).wait().output
    )
    return figures


def ids(bench: Workspace) -> None:
    """Rows of four ids, none of which ever comes again."""
    sizes = {"2 million ids": 2_000_000, "10 million ids": 10_000_000}
    medians = compare(
        {name: partial(_new_ids, bench.folder / "ids.parquet", size) for name, size in sizes.items()}
    )
    for figure in ("rows/s", "MB"):
        ratio(medians, figure, "10 million ids", "2 million ids")


def _new_ids(path: Path, size: int) -> Figures:
    rows = size // _ID_COLUMNS
    texts = pyarrow.array(np.arange(rows)).cast("string")
    columns = {f"id{column}": texts for column in range(_ID_COLUMNS)}
    labels = np.random.default_rng(0).integers(2, size=rows)
    pyarrow.parquet.write_table(pyarrow.table(columns | {"label": labels}), path, row_group_size=50_000)
    as_text = [f"--text-column={name}" for name in columns]
    done = Process([*DRIFTLINE, "evaluate", path, *as_text, "--json"]).wait()
    summary = json.loads(done.output)
    return {"rows/s": summary["rows_per_second"], "accuracy": 100 * summary["accuracy"], "MB": done.megabytes}

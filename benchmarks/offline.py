"""The benchmarks that need no broker."""

import json
import sys
from functools import partial

from benchmarks.harness import (
    DRIFTLINE,
    ELECTRICITY_ROWS,
    REPEATS,
    Figures,
    Process,
    Workspace,
    compare,
    ratio,
)


def _scored(command: list[object]) -> Figures:
    done = Process(command).wait()
    summary = json.loads(done.output)
    return {"rows/s": summary["rows_per_second"], "accuracy": 100 * summary["accuracy"], "MB": done.megabytes}


def evaluate(source: object, learner: str, *flags: object) -> Figures:
    return _scored([*DRIFTLINE, "evaluate", source, "--learner", learner, "--json", *flags])


def _seconds(*command: object) -> Figures:
    return {"ms": 1000 * Process(command).wait().seconds}


def startup(bench: Workspace) -> None:
    evaluate("weather", "kalman-adl")  # fills the cache of compiled kernels
    medians = compare(
        {
            "driftline --help": partial(_seconds, *DRIFTLINE, "--help"),
            "import numpy": partial(_seconds, sys.executable, "-c", "import numpy"),
            "evaluate weather": partial(_seconds, *DRIFTLINE, "evaluate", "weather"),
            "import numba": partial(_seconds, sys.executable, "-c", "import numba"),
        },
        3 * REPEATS,
    )
    ratio(medians, "ms", "driftline --help", "import numpy")
    ratio(medians, "ms", "evaluate weather", "import numba")
    with_no_cache = "env", f"NUMBA_CACHE_DIR={bench.folder / 'kernels'}", *DRIFTLINE
    compare({"and compiling its kernels": partial(_seconds, *with_no_cache, "evaluate", "weather")}, 1)


def learners(bench: Workspace) -> None:
    """Driftline's figures include the join and the scoring; the peers' are of a bare loop."""
    source, ours = bench.electricity(), ("kalman-adl", "adl", "kalman", "sgd")
    peers = {
        peer: partial(_scored, [sys.executable, "-m", "benchmarks.peers.learners", peer, source])
        for peer in ("river-forest", "river-tree", "vowpal-wabbit")
    }
    medians = compare({learner: partial(evaluate, source, learner) for learner in ours} | peers)
    for learner in ours[:2]:
        ratio(medians, "rows/s", learner, "river-forest")


def mnist(bench: Workspace) -> None:
    medians = compare(
        {
            learner: partial(evaluate, "mnist-drift", learner, "--label-batch", 10)
            for learner in ("kalman", "sgd")
        }
    )
    ratio(medians, "rows/s", "kalman", "sgd")


def size(bench: Workspace) -> None:
    rows = 11 * ELECTRICITY_ROWS
    sources = {
        "500,000 rows": bench.electricity(rows),
        "ten times the rows": bench.electricity(10 * rows),
        "ten times the features": bench.electricity(rows, copies=10),
    }
    medians = compare({name: partial(evaluate, path, "kalman-adl") for name, path in sources.items()})
    for name in list(sources)[1:]:
        for figure in ("rows/s", "MB"):
            ratio(medians, figure, name, "500,000 rows")

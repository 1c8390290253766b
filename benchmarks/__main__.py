import os
import platform
import sys
import tempfile
from pathlib import Path

from benchmarks import (
    attacks,
    categories,
    challengers,
    disk,
    entities,
    history,
    limits,
    mapped,
    monitors,
    offline,
    online,
    reading,
    reported,
    scoring,
    shared,
    targets,
    warm_start,
)
from benchmarks.harness import CORES, Workspace

SUITES = {
    "startup": offline.startup,
    "learners": offline.learners,
    "reading": reading.reading,
    "streams": categories.streams,
    "text": categories.text,
    "reported": reported.reported,
    "new-pattern": reported.new_pattern,
    "attacks": attacks.attacks,
    "ids": categories.ids,
    "mnist": offline.mnist,
    "size": offline.size,
    "challengers": challengers.promotions,
    "entities": entities.entities,
    "monitors": monitors.cost,
    "findings": monitors.findings,
    "estimate": monitors.estimate,
    "scoring": scoring.scoring,
    "warm-start": warm_start.warm_start,
    "mapped": mapped.mapped,
    "service": online.service,
    "latency": online.latency,
    "intervals": online.intervals,
    "partitions": online.partitions,
    "state": online.state,
    "disk": disk.disk,
    "state-writes": online.state_writes,
    "idle": limits.idle,
    "many-partitions": limits.many_partitions,
    "many-classes": limits.many_classes,
    "history": history.history,
    "numbers": targets.numbers,
    "walkthrough": history.walkthrough,
    "targets": targets.targets,
    "shared-accuracy": shared.accuracy,
    "shared-costs": shared.costs,
}


def main(names: list[str]) -> None:
    if unknown := set(names) - set(SUITES):
        sys.exit(f"There is no benchmark {', '.join(unknown)}. Choose from: {', '.join(SUITES)}.")
    if len(CORES) < 2:
        sys.exit("The benchmarks need two cores: one for the contender, and one for the broker.")
    os.sched_setaffinity(
        0, CORES[1:]
    )  # the broker, and the feeding and reading, stay off the contender's core
    print(
        f"{platform.machine()}, {len(CORES)} cores, Python {platform.python_version()}. Median (least to most)."
    )
    with tempfile.TemporaryDirectory(prefix="driftline-bench-") as folder, Workspace(Path(folder)) as bench:
        for name in names or SUITES:
            print(f"\n## {name}", flush=True)
            SUITES[name](bench)


main(sys.argv[1:])

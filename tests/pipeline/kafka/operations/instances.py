"""`driftline serve` as real processes, forked from one that has loaded the kernels, so that they start quickly."""

import multiprocessing
import os

from driftline.pipeline.cli.main import main
from driftline.pipeline.kafka.history import checkpoint_writer
from driftline.pipeline.kafka.input import repartition
from driftline.pipeline.kafka.service import loop, partition  # noqa: F401 (loaded once, for every fork)

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload([__name__, "tests.pipeline.kafka.operations.preloaded"])


def _serve(arguments, log_path):
    log = os.open(log_path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(log, 1)
    os.dup2(log, 2)
    # Shorter waits, and a small stream counts as dense enough to spread its copying.
    checkpoint_writer.USUAL_PUBLISHING, partition._STATUS_SECONDS, repartition._DENSE_MESSAGES = 500, 0.5, 50
    partition._STATUS_EARLY_SECONDS = 0.1
    main(["serve", *arguments], prog_name="driftline")


def _spin():
    while multiprocessing.parent_process().is_alive():
        sum(range(1_000_000))


def start_instance(arguments, log_path):
    process = _FORKS.Process(target=_serve, args=(list(map(str, arguments)), log_path), daemon=True)
    process.start()
    process.log = log_path.read_text
    return process


def start_spinner():
    """A process that only keeps a core busy."""
    process = _FORKS.Process(target=_spin, daemon=True)
    process.start()
    return process

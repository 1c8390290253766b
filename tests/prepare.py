"""Compiles the kernels and the bytecode, and fetches Kafka, or every worker of the tests would do so at once."""

import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress

from driftline.models.base.registry import BUILT_IN, create_learner
from driftline.pipeline.core.monitors.monitors import Monitors
from driftline.pipeline.core.offline import compile_kernels
from driftline.pipeline.devbroker.jars import KafkaUnavailableError, kafka_jars
from driftline.schemas.codec import Codec

SLOWEST = "kalman-adl"


def compile_the_slowest():
    create_learner(SLOWEST).compile_kernels()


def compile_the_rest():
    Monitors.compile_kernels()  # first, while the other process compiles what all learners share
    for format in ("avro", "json"):
        Codec(format).prepare_outputs()
    for name in BUILT_IN:
        if name != SLOWEST:
            compile_kernels(create_learner(name))


def compile_the_regressor():
    compile_kernels(create_learner(SLOWEST, target="number"))


def fetch_kafka():
    with suppress(KafkaUnavailableError):  # each test that needs a broker reports it
        kafka_jars()


if __name__ == "__main__":
    # The regressor is last, so that it starts once the kernels that it shares are there.
    steps = compile_the_slowest, compile_the_rest, compile_the_regressor
    # Collecting the tests compiles the bytecode of all that they import. The real run reports any error.
    collect = [sys.executable, "-m", "pytest", "--collect-only"]
    with subprocess.Popen(collect, stdout=subprocess.DEVNULL), ProcessPoolExecutor(2) as pool:
        jobs = [pool.submit(step) for step in steps]
        fetch_kafka()
        for job in jobs:
            job.result()

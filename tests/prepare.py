"""Compiles the kernels and fetches Kafka before the tests start, or every worker would do so at once."""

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


def fetch_kafka():
    with suppress(KafkaUnavailableError):  # each test that needs a broker reports it
        kafka_jars()


if __name__ == "__main__":
    with ProcessPoolExecutor(3) as pool:
        for job in [pool.submit(step) for step in (compile_the_slowest, compile_the_rest, fetch_kafka)]:
            job.result()

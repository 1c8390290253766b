"""`driftline`, killed with SIGKILL just after its producer's Nth call of one step: `mortal STEP:N ARGUMENTS`.

Its commits are small and slow, and its snapshots frequent and long, so that faults find it in mid-work.
"""

import os
import signal
import sys
import time

from confluent_kafka import Producer

from driftline.pipeline.cli.main import main
from driftline.pipeline.core import task
from driftline.pipeline.kafka.client import cluster, transactions
from driftline.pipeline.kafka.state import changelog

STEPS = ("begin_transaction", "produce", "flush", "send_offsets_to_transaction", "commit_transaction")


class SlowProducer(Producer):
    def commit_transaction(self, seconds):
        time.sleep(0.1)
        super().commit_transaction(seconds)


def dying_after(step, calls):
    def call(self, *arguments):
        nonlocal calls
        result = getattr(SlowProducer, step)(self, *arguments)
        if (calls := calls - 1) == 0:
            if step == "produce":
                self.flush()  # so that the broker holds half a transaction
            os.kill(os.getpid(), signal.SIGKILL)
        return result

    return type("MortalProducer", (SlowProducer,), {step: call})


if __name__ == "__main__":
    step, calls = sys.argv.pop(1).split(":")
    cluster.Producer = dying_after(step, int(calls)) if step in STEPS else SlowProducer
    task.MAX_BATCH_MESSAGES = 101
    changelog._LEAST_LOG_BYTES = 200_000
    changelog.CHUNK_BYTES = transactions._STATE_BYTES_A_TRANSACTION = 60_000
    main(prog_name="driftline")

"""`driftline`, killed with SIGKILL just after its producer's Nth call of one step: `mortal STEP:N ARGUMENTS`.

Its commits are small and slow, and its snapshots frequent and long, so that faults find it in mid-work.
With the step `crawl` it never dies, and makes a backlog last.
"""

import os
import signal
import sys
import time

from confluent_kafka import Producer

from driftline.pipeline.cli.main import main
from driftline.pipeline.kafka.client import budget, cluster
from driftline.pipeline.kafka.state import changelog

STEPS = ("begin_transaction", "produce", "flush", "send_offsets_to_transaction", "commit_transaction")


class SlowProducer(Producer):
    def commit_transaction(self, seconds):
        time.sleep(0.1)
        super().commit_transaction(seconds)


def dying_after(step, calls):
    def call(self, *arguments, **options):
        nonlocal calls
        result = getattr(SlowProducer, step)(self, *arguments, **options)
        if (calls := calls - 1) == 0:
            if step == "produce":
                self.flush()  # so that the broker holds half a transaction
            os.kill(os.getpid(), signal.SIGKILL)
        return result

    return type("MortalProducer", (SlowProducer,), {step: call})


if __name__ == "__main__":
    step, calls = sys.argv.pop(1).split(":")
    cluster.Producer = dying_after(step, int(calls)) if step in STEPS else SlowProducer
    budget._MOST_MESSAGES = 17 if step == "crawl" else 404
    budget._FIRST_BYTES = budget._MOST_BYTES = 120_000
    changelog._LEAST_CHANGELOG_RECORDS, changelog._LEAST_RECORD_COST = 40 if step == "crawl" else 5, 1 << 30
    changelog.CHUNK_BYTES = 60_000
    main(prog_name="driftline")

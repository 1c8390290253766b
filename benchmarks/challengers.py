"""Whether `--promote auto` promotes a better learner, and leaves an equal one alone."""

import os
from pathlib import Path

from benchmarks.harness import Workspace
from driftline.pipeline.core.choice import LearnerChoice
from driftline.pipeline.core.offline import run_offline
from driftline.pipeline.core.settings import TaskSettings
from driftline.pipeline.core.task import Task
from driftline.pipeline.datasets.arrivals import open_arrivals
from driftline.pipeline.datasets.settings import SourceSettings


def promotions(bench: Workspace) -> None:
    path = Path(os.environ["DRIFTLINE_DATA_DIR"], "streams", "ratings.parquet")
    source = SourceSettings(str(path), time_column="time", label_time_column="label_time")
    pairs = [(arrival.features, arrival.labels) for arrival in open_arrivals(source)]

    def promoted_at(live: str, challenger: str, seed: int = 0) -> list[int]:
        choice = LearnerChoice(live, seed, challengers={"other": LearnerChoice(challenger, seed + 100)})
        task = Task.start(choice, TaskSettings(promote="auto"))
        events = (event for processed in run_offline(task, pairs) for event in processed.events)
        return [event.model_version for event in events if event.type == "promotion"]

    print(f"kalman-adl against sgd: promotions after {promoted_at('sgd', 'kalman-adl')} labels", flush=True)
    for learner in ("kalman-adl", "sgd"):
        count = sum(len(promoted_at(learner, learner, seed)) for seed in range(20))
        print(f"{learner} against another seed, 20 times: {count} promotion(s)", flush=True)

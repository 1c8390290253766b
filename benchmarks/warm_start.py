"""How many frauds a model catches after a warm start from a history that ends today, with chargebacks only."""

from datetime import datetime
from itertools import chain
from pathlib import Path

from benchmarks.harness import Workspace
from driftline.pipeline.core.choice import LearnerChoice
from driftline.pipeline.core.evaluation import Evaluation
from driftline.pipeline.core.settings import TaskSettings
from driftline.pipeline.core.task import Task
from driftline.pipeline.datasets.arrivals import open_arrivals
from driftline.pipeline.datasets.builtin.downloads import folders
from driftline.pipeline.datasets.settings import SourceSettings

_TODAY = datetime(2018, 5, 9)  # day 39 of 45
_WINDOW = 8 * 24 * 60 * 60 * 1000


def _split(cards: Path, history: Path, future: Path) -> None:
    """The history holds only the frauds that had been reported by today."""
    import pyarrow.compute as pc
    from pyarrow.parquet import read_table, write_table

    table = read_table(cards)
    write_table(table.filter(pc.field("time") >= _TODAY), future)
    table = table.filter(pc.field("time") < _TODAY)
    reported = pc.and_(pc.equal(table["label"], "fraud"), pc.less(table["label_time"], _TODAY))
    for name in ("label", "label_time"):
        table = table.set_column(
            table.column_names.index(name), name, pc.if_else(reported, table[name], None)
        )
    write_table(table, history)


def _run(task: Task, path: Path, leave_open: bool) -> Task:
    source = SourceSettings(str(path), time_column="time", label_time_column="label_time", default_label="ok")
    evaluation = Evaluation(task)
    pairs = ((arrival.features, arrival.labels) for arrival in open_arrivals(source))
    for _ in chain(evaluation.run(pairs), evaluation.finish(has_label_times=leave_open)):
        pass
    return task


def warm_start(bench: Workspace) -> None:
    if not (cards := folders()[0] / "streams" / "cards.parquet").is_file():
        print(f"Left out, since it is absent: {cards}")
        return
    _split(cards, history := bench.folder / "history.parquet", future := bench.folder / "future.parquet")
    for title, leave_open in (("open windows left alone", True), ("open windows learned as ok", False)):
        trained = _run(
            Task(LearnerChoice().fresh(), TaskSettings(_WINDOW, default_label="ok")), history, leave_open
        )
        frozen = TaskSettings(_WINDOW, pause_learning=True, positive_label="fraud")
        ranking = _run(Task(trained.learner, frozen), future, True).status().monitors.overall_ranking
        print(
            f"{title:<28}caught {ranking.recall * ranking.positives:.0f} of {ranking.positives} frauds; "
            f"precision {ranking.precision:.2f}; AUC {ranking.auc:.3f}"
        )

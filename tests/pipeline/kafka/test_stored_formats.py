"""State that a release wrote opens in every later one. A fixture is never written again.

This one is a zip of a state topic's records. It holds a snapshot, taken after 300 rows, and a log of 100 more.
Row n has the features of `order(n)` and the label of `verdict(n)`. Labels came for rows 0 to 349, that of row 7
twice, and one came early, for row 400. One message was a dead letter.
"""

import zipfile
from pathlib import Path

from driftline.pipeline.kafka.state.restore import StateReader
from tests.pipeline.core.driver import Label, Row, arrive, outcomes, outputs
from tests.pipeline.kafka.rig import NOW

FIXTURES = Path(__file__).parent / "fixtures"


def order(number):
    return {"amount": number % 10, "country": ("de", "fr", "it")[number % 3]}


def verdict(number):
    return "large" if number % 10 > 4 else "small"


def test_a_state_of_format_1_opens_whole_and_goes_on(rig):
    rig.create("state", cleanup_policy="compact")
    with zipfile.ZipFile(FIXTURES / "state-1.zip") as records:
        rig.write_state({key: records.read(key) for key in records.namelist()})
    reader = StateReader(rig.cluster, rig.topics.state, rig.group)
    stored = reader.restore(0)

    assert stored.log.has_snapshot and stored.log.records > 0
    assert sorted(offset for offset, _ in stored.progress.positions.values()) == [352, 401]
    assert sum(stored.progress.dead_letters.values()) == 1
    task, later = stored.task, NOW + 1_000
    assert (task.learner.name, task.learner.version, task.status().overall.scored) == ("kalman-adl", 350, 349)
    assert outcomes(task) == {
        "row joined": 350,
        "row pending": 50,
        "label joined": 350,
        "label duplicate": 1,
        "label pending": 1,
    }

    labels = [Label(f"r{number}", later, verdict(number)) for number in (7, *range(350, 400))]
    rows = [Row(f"r{number}", later, order(number)) for number in range(400, 410)]
    predictions, _ = outputs(arrive(task, *labels, *rows))
    assert [said for _, said, _, _ in predictions] == list(map(verdict, range(400, 410)))
    assert outcomes(task) == {"row joined": 401, "row pending": 9, "label joined": 401, "label duplicate": 2}

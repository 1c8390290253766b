"""The monitors in a real task."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn import metrics

from driftline.models.inputs.rows import Rows
from driftline.models.storage.container import ArchiveError, NewerArchiveError, pack
from driftline.models.storage.stored import Stored
from driftline.pipeline.core.monitors.inputs.features import WINDOW
from driftline.pipeline.core.monitors.monitors import Monitors
from driftline.pipeline.core.monitors.spelling import same_but_for_case
from driftline.schemas.messages import FeatureBatch
from tests.pipeline.core.driver import Label, Row, arrive, drain, new_task, restarted

SECOND = 1_000


def stream(count, delay, shift=lambda row: 0.0, bias=0.0, seed=0):
    """Rows a second apart, their labels `delay` rows later, and the truth. `noise` does not matter."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(count, 3))
    x[:, 0] += [shift(row) for row in range(count)]
    truth = random.random(count) < 1 / (1 + np.exp(-(2 * x[:, 0] + x[:, 1] + bias)))
    rows = [Row(str(n), n * SECOND, dict(zip(("a", "b", "noise"), x[n], strict=True))) for n in range(count)]
    labels = [
        Label(str(n), (n + delay) * SECOND + 1, "yes" if truth[n] else "no") for n in range(count - delay)
    ]
    return sorted(rows + labels, key=lambda message: message.time), truth


def task_for(**settings):
    return new_task(window=10**9, **settings)


def sent(results):
    """Each row's score for "yes", and whether it was flagged. Rows before the first label score NaN."""
    scores, flags = [], []
    for batch in (result.predictions for result in results):
        yes = batch.classes.index("yes")
        scores += np.where(batch.known > 0, batch.probabilities[:, yes], np.nan).tolist()
        flags += (batch.predicted == yes).tolist()
    return np.array(scores), np.array(flags)


def findings(task):
    return {finding.kind: finding.detail for finding in task.status().monitors.findings}


@pytest.mark.parametrize("bias", [0, -6])
def test_the_figures_of_a_run_are_scikit_learns(bias):
    task = task_for(positive_label="yes", threshold=0.2)
    messages, truth = stream(20_000, delay=0, bias=bias)
    scores, flags = sent(drain(task, messages))
    truth, scores, flags = truth[1:], scores[1:], flags[1:]
    tenths = np.array_split(np.argsort(scores), 10)
    monitors = task.status().monitors
    assert monitors.overall_ranking.figures() == pytest.approx(
        {
            "auc": metrics.roc_auc_score(truth, scores),
            "average_precision": metrics.average_precision_score(truth, scores),
            "precision": metrics.precision_score(truth, flags),
            "recall": metrics.recall_score(truth, flags),
            "calibration_error": np.mean(
                [abs(scores[tenth].mean() - truth[tenth].mean()) for tenth in tenths]
            ),
        },
        abs=0.001,
    )
    assert dict(zip(task.classes, monitors.sent, strict=True)) == {"yes": flags.sum(), "no": (~flags).sum()}
    assert (sum(monitors.score_counts), sum(monitors.score_counts[:5])) == (
        len(scores),
        (scores <= 0.1).sum(),
    )

    recent = monitors.recent_ranking
    assert recent.rows >= 1_000 and recent.positives >= 200
    assert recent.rows < 2_000 or recent.positives < 400
    assert recent.auc == pytest.approx(
        metrics.roc_auc_score(truth[-recent.rows :], scores[-recent.rows :]), abs=0.001
    )


def test_the_estimate_follows_a_shift_of_the_inputs_before_any_label_shows_it():
    task = task_for(positive_label="yes")
    messages, truth = stream(24_000, delay=6_000, shift=lambda row: 1.5 * (row >= 18_000))
    cut = next(at for at, message in enumerate(messages) if message.time >= 18_000 * SECOND)
    drain(task, messages[:cut])
    before = task.status().monitors.estimate.total_correct
    _, flags = sent(drain(task, messages[cut:]))
    status = task.status()
    estimate, actual = status.monitors.estimate, (flags == truth[18_000:]).mean()
    assert (estimate.total_correct - before) / 6_000 == pytest.approx(actual, abs=0.02)
    assert estimate.accuracy == pytest.approx(actual, abs=0.03)
    assert actual - status.recent.accuracy > 0.07
    assert estimate.precision == pytest.approx(truth[18_000:][flags].mean(), abs=0.03)
    assert estimate.recall == pytest.approx(flags[truth[18_000:]].mean(), abs=0.03)
    assert (estimate.time / SECOND, status.monitors.measured_time / SECOND) == pytest.approx(
        (23_500, 17_500), abs=130
    )


def test_a_shift_counts_as_much_as_the_model_uses_the_feature():
    weighted = {}
    for moved in ("a", "noise"):
        task = task_for(learner="kalman-adl")
        messages, _ = stream(12_000, delay=3_000)
        for one in messages:
            if isinstance(one, Row) and int(one.id) >= 9_000:
                one.features[moved] += 1
        drain(task, messages)
        state = pack(task.learner.snapshot())
        monitors = task.status().monitors
        assert [one.feature for one in monitors.shifts if one.shift > 0.1] == [moved]
        assert sum(one.importance for one in monitors.shifts) == pytest.approx(1)
        assert pack(task.learner.snapshot()) == state
        weighted[moved] = monitors.weighted_shift
    assert weighted["a"] > 3 * weighted["noise"]


def test_renamed_features_are_a_finding_until_the_model_has_learned_them():
    task = task_for()
    drain(task, stream(100, delay=0)[0])
    assert findings(task) == {}
    renamed = [Row(f"r{n}", 100 * SECOND, {"a": n, "B": n, "NOISE": n}) for n in range(200)]
    drain(task, renamed)
    assert "only 1 of the 3 features" in findings(task)["features_lost"]
    drain(task, [Label(row.id, row.time) for row in renamed])
    assert findings(task) == {}


def test_codes_that_come_as_numbers_are_a_finding_until_the_model_has_learned_them():
    task = task_for()
    codes = [Row(f"c{n}", SECOND, {"a": n, "zip": str(n % 3)}) for n in range(200)]
    drain(task, [*codes, *(Label(row.id, row.time) for row in codes)])
    assert findings(task) == {}
    numbers = [Row(f"n{n}", 2 * SECOND, {"a": n, "zip": n % 3}) for n in range(200)]
    drain(task, numbers)
    assert "knows 'zip' only as categories" in findings(task)["features_lost"]
    drain(task, [Label(row.id, row.time) for row in numbers])
    assert findings(task) == {}


def test_an_input_event_has_the_time_of_its_row_whatever_the_batches():
    messages, _ = stream(7_000, delay=50)
    messages = [
        one._replace(features=one.features | {"b": None})
        if isinstance(one, Row) and int(one.id) >= 6_000
        else one
        for one in messages
    ]
    whole, task, events = task_for(positive_label="yes"), task_for(positive_label="yes"), []
    expected = [event for result in drain(whole, messages) for event in result.events]
    for start in range(0, len(messages), 777):
        events += arrive(task, *messages[start : start + 777]).events
        task = restarted(task)
    assert [(e.type, e.change, e.feature, e.event_time) for e in expected] == [
        ("input", "missing", "b", 6_499_000)
    ]
    assert events == [replace(event, model_id=task.model_id) for event in expected]
    assert pack(task.monitors.state()) == pack(whole.monitors.state())


def test_labels_that_never_join_are_shown_beside_a_row():
    task = task_for()
    arrive(task, Label("17", 1_767_225_600_000))
    assert findings(task) == {}
    arrive(task, Row("order-17", 1_767_225_660_000))
    for part in ("'17'", "2026-01-01T00:00:00Z", "'order-17'", "2026-01-01T00:01:00Z"):
        assert part in findings(restarted(task))["no_joins"]
    arrive(task, Label("order-17", 1_767_225_670_000))
    assert findings(task) == {}

    arrive(task, *(Label(f"lost{n}", 1_767_225_680_000) for n in range(99)))
    assert findings(task) == {}
    arrive(task, Label("one more", 1_767_225_680_000))
    assert "last 100 labels" in findings(task)["no_joins"]


@pytest.mark.parametrize("batch", [1, 7, 600])
def test_labels_that_always_come_early_are_no_finding(batch):
    task = task_for()
    messages = [message for n in range(300) for message in (Label(str(n), 2 * n), Row(str(n), 2 * n + 1))]
    for start in range(0, len(messages), batch):
        arrive(task, *messages[start : start + batch])
    assert findings(task) == {}


@pytest.mark.parametrize(("settle", "expected"), [(0, ["label_conflicts"]), (1_000, [])])
def test_many_conflicts_name_the_flag_that_ends_them(settle, expected):
    task = task_for(label_settle=settle)
    for n in range(20):
        arrive(task, Row(str(n), n), Label(str(n), n, "fraud"), Label(str(n), n, "ok"))
    assert list(findings(task)) == expected
    assert all("--label-settle" in detail and "'19'" in detail for detail in findings(task).values())


def test_another_positive_label_starts_its_figures_afresh():
    task = task_for(positive_label="yes")
    messages, _ = stream(300, delay=0)
    drain(task, messages[:400])
    task.settings = replace(task.settings, positive_label="no")
    drain(task, messages[400:])
    ranking = task.status().monitors.overall_ranking
    assert (ranking.rows, ranking.positives) == (
        100,
        sum(getattr(one, "label", "") == "no" for one in messages[400:]),
    )


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("inputs.features.table", 3),
        ("inputs.features.next_probe", 8),
        ("inputs.features.finding", 5),
        ("inputs.features.finding", 0),
        ("inputs.features.key", 1),
        ("inputs.categories.places", 4_096),
        ("ranking.bins", 2_048),
        ("predictions.blocks.rows", np.nan),
        ("sample.lengths", 3),
    ],
)
def test_damaged_state_is_refused_by_name(path, value):
    task = task_for(positive_label="yes")
    drain(task, [one for n in range(30) for one in (Row(str(n), n, {"a": n, "b": "x"}), Label(str(n), n))])
    tree = node = task.monitors.state()
    for key in path.split("."):
        node = node[key]
    node[...] = value
    with pytest.raises(ArchiveError, match=f"is damaged: {path.split('.')[0]}"):
        Monitors.from_state(Stored(tree))
    with pytest.raises(NewerArchiveError, match="the monitors"):
        Monitors.from_state(Stored(tree | {"schema": 99}))


def test_labels_that_differ_only_in_spelling_are_paired():
    assert same_but_for_case(["Yes", "no", "YES", ">50K", ">50k.", "no"]) == [
        ("Yes", "YES"),
        (">50K", ">50k."),
    ]


def test_a_finding_that_schema_1_stored_stays_open_and_its_wrong_values_are_missing_again():
    amounts = np.random.default_rng(0).lognormal(3, 0.3, 9_000) * np.where(np.arange(9_000) < 6_000, 1, 100)
    features = FeatureBatch(
        list(map(str, range(9_000))), np.arange(9_000), Rows.from_matrix(amounts[:, None])
    )
    monitors = Monitors()
    assert [event.change for event in monitors.check_inputs(features[:8_000], ()).events] == ["scale"]
    old = monitors.state()
    del old["schema"], old["inputs"]["features"]["wrong_sizes"]

    rows, events = Monitors.from_state(Stored(old)).check_inputs(features[8_000:], ())
    assert not events and np.isnan(rows.values[WINDOW:]).all()

import math

import numpy as np
import pytest

from driftline.models.base.registry import create_learner
from driftline.pipeline.core.offline import run_offline
from driftline.pipeline.core.stored import changelog_record, redo_all, snapshot
from driftline.pipeline.core.task import Batch
from tests.pipeline.core.driver import (
    Label,
    Row,
    arrive,
    columns,
    details_of,
    labelled_stream,
    new_task,
    outcomes,
    outputs,
    restarted,
)


def delayed_stream(rows, delay):
    messages = labelled_stream(rows, delay)
    return messages, [message.label for message in messages if isinstance(message, Label)]


def test_scores_are_of_what_was_sent_and_the_baselines_answer_on_arrival():
    messages, labels = delayed_stream(1_500, delay=30)
    task = new_task()
    sent = [one for at in range(0, 3_000, 70) for one in outputs(arrive(task, *messages[at : at + 70]))[0]]
    answered = range(31, 1_500)
    right = [sent[row][1] == labels[row] for row in answered]
    losses = []
    for row in answered:
        chances = dict(zip(task.learner.classes, sent[row][2], strict=False))
        losses.append(-math.log(chances.get(labels[row], 1e-7)))

    status = task.status()
    assert (status.overall.scored, status.overall.correct) == (len(answered), sum(right))
    assert (status.recent.scored, status.recent.correct) == (1_000, sum(right[-1_000:]))
    assert status.overall.last_label_correct == sum(labels[row] == labels[row - 31] for row in answered)
    assert status.recent.majority_correct == labels[-1_000:].count("down")
    assert status.overall.log_loss == pytest.approx(np.mean(losses), rel=1e-5)
    assert status.recent.log_loss == pytest.approx(np.mean(losses[-1_000:]), rel=1e-5)
    assert status.overall.confusion[status.classes.index("up")].sum() == labels[31:].count("up")
    assert (status.label_delay_counts[0], status.label_delay_seconds) == (1_500, 45)


def test_kappa_is_cohens():
    from sklearn.metrics import cohen_kappa_score

    messages, labels = delayed_stream(400, delay=0)
    task = new_task()
    sent = [prediction for _, prediction, *_ in outputs(arrive(task, *messages))[0]]
    assert task.status().overall.kappa == pytest.approx(cohen_kappa_score(labels[1:], sent[1:]))


def test_a_redo_scores_what_was_first_sent_even_if_the_learner_now_says_otherwise():
    messages, _ = delayed_stream(300, delay=5)
    batch = Batch(*columns(messages), np.array([isinstance(message, Label) for message in messages]))
    first, changed = new_task("sgd"), new_task("adl")
    processed = first.process(batch)
    assert (new_task("adl").process(batch).sent != processed.sent).any()
    redo_all(changed, [changelog_record(first, processed)])
    assert changed.status().overall.correct == first.status().overall.correct


def test_a_rollback_keeps_the_waiting_rows_and_scores_what_the_old_model_sent():
    task = new_task("kalman-adl")
    arrive(task, Row("a", 0), Label("a", 1, "old"), Row("b", 2), Row("c", 3))
    model_id = task.model_id
    task.replace_learner(create_learner("adl").partial_fit([[0.0], [1.0]], ["new", "newer"]))
    task = restarted(task)
    arrive(task, Label("b", 4, "old"), Label("c", 5, "new"))
    assert task.model_id != model_id
    assert outcomes(task) == {"row joined": 3, "label joined": 3}
    assert (task.learner.version, task.status().overall.correct, task.status().overall.scored) == (4, 1, 2)


def test_a_large_state_is_stored_in_pages_of_bounded_size():
    task = new_task()
    arrive(task, *(Row(f"r{i}", 0, [float(i)] * 500) for i in range(1_500)))
    sizes = [
        len(page["rows"]["bytes"]) for page in snapshot(task) if "queue" not in page and "models" not in page
    ]
    assert len(sizes) == 2 and max(sizes) < 8 << 20 and sum(sizes) > 1_500 * 500 * 16
    assert outcomes(restarted(task)) == {"row pending": 1_500}


def test_rows_do_not_pile_up_in_a_source_without_labels():
    pair, task = columns([Row(f"r{i}", 0) for i in range(20_000)]), new_task()

    def pairs():
        yield from [pair] * 3
        assert task.predictions == 60_000

    assert sum(len(processed.predictions) for processed in run_offline(task, pairs())) == 60_000


def test_a_row_counts_for_the_bytes_of_the_text_that_a_history_keeps():
    task, text = new_task(window=10**6, keep_outcomes=True, max_state_bytes=1 << 20), "é" * 10_000
    stored = restarted(task)
    processed = arrive(task, *(Row(f"r{row}", row, {"note": text}) for row in range(100)))
    held = sum(map(len, task.join.store.rows))
    assert 0.95 * task.status().pending_bytes < held <= task.status().pending_bytes <= 2**20
    redo_all(stored, [changelog_record(task, processed)])
    assert outcomes(stored) == outcomes(task) and 15 < task.status().pending_rows < 50


def test_the_values_of_a_broken_input_are_not_learned():
    def stream(first, last, scale):
        for row in range(first, last):
            amount = 20 + 20 * (row * 0.618 % 1)
            yield Row(f"r{row}", row, {"amount": amount * scale, "hour": row % 24 + 1.0})
            yield Label(f"r{row}", row, "big" if amount > 30 else "small")

    task = new_task(keep_outcomes=True)
    arrive(task, *stream(0, 6_000, 1), *stream(6_000, 6_500, 100))
    assert [finding.kind for finding in task.status().monitors.findings] == ["scale"]
    learned = arrive(task, *stream(6_500, 9_000, 100)).outcomes
    assert set(learned.rows.values[np.isfinite(learned.rows.values)]) == set(range(1, 25))
    assert details_of(learned)[0].features["amount"] >= 2_000, "the history shows what came"
    arrive(task, *stream(9_000, 9_500, 1))
    assert np.isfinite(arrive(task, *stream(9_500, 9_600, 1)).outcomes.rows.values).all()


def test_labels_that_lost_their_rows_to_a_cap_are_blamed_on_the_cap():
    task = new_task(window=10**6, max_pending_rows=10, default_label="no")
    arrive(task, *(Row(f"r{row}", row) for row in range(500)), *(Label(f"r{row}", 500) for row in range(200)))
    (finding,) = restarted(task).status().monitors.findings
    assert "Raise --max-pending-rows" in finding.detail
    assert outcomes(task) == {"row evicted": 490, "row pending": 10, "label unmatched": 200}


def test_a_counter_that_leaps_is_reported_and_still_learned():
    task = new_task(keep_outcomes=True)
    arrive(
        task,
        *(Row(f"r{row}", row, {"count": (row + 1.0) * (1 if row < 6_000 else 100)}) for row in range(7_000)),
    )
    assert [finding.kind for finding in task.status().monitors.findings] == ["scale"]
    assert (
        arrive(task, Row("last", 7_000, {"count": 7e5}), Label("last", 7_000)).outcomes.rows.values[-1] == 7e5
    )

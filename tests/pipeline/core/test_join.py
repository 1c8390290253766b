import pytest

from tests.pipeline.core.driver import Label, Row, arrive, new_task, outcomes, restarted

NOW = 1_767_225_600_000
YEAR_2100 = 4_102_444_800_000
JOINED = {"row joined": 1, "label joined": 1}

# The window is 100. Each case: settings, messages in order of arrival, counters, labels learned.
CASES = {
    "a late label": ({}, [Row("a", 0), Label("a", 50)], JOINED, 1),
    "a label before its row": ({}, [Label("a", 0), Row("a", 50)], JOINED, 1),
    "a label at the window's edge": ({}, [Row("a", 0), Label("a", 100)], JOINED, 1),
    "a label just past the edge": (
        {},
        [Row("a", 0), Row("b", 60), Label("a", 101)],
        {"row expired": 1, "row pending": 1, "label unmatched": 1},
        0,
    ),
    "a label far past the edge, before the clock believes it": (
        {},
        [Row("a", 0), Row("b", 1), Label("a", 5_000)],
        {"row pending": 2, "label unmatched": 1},
        0,
    ),
    "a label twice": ({}, [Row("a", 0), Label("a", 1), Label("a", 2)], JOINED | {"label duplicate": 1}, 1),
    "another value": (
        {},
        [Row("a", 0), Label("a", 1), Label("a", 2, "no")],
        JOINED | {"label conflict": 1},
        1,
    ),
    "both, before the row": (
        {},
        [Label("a", 0), Label("a", 1), Label("a", 2, "no"), Row("a", 3)],
        JOINED | {"label duplicate": 1, "label conflict": 1},
        1,
    ),
    "no label ever": (
        {},
        [Row("a", 0), Row("b", 60), Row("c", 120)],
        {"row expired": 1, "row pending": 2},
        0,
    ),
    "no row ever": (
        {},
        [Label("a", 0), Row("b", 60), Row("c", 120)],
        {"label unmatched": 1, "row pending": 2},
        0,
    ),
    "an id twice while it waits": (
        {},
        [Row("a", 0), Row("a", 1), Label("a", 2)],
        JOINED | {"row repeated": 1},
        1,
    ),
    "an id again after its label": (
        {},
        [Row("a", 0), Label("a", 1), Row("a", 2)],
        JOINED | {"row repeated": 1},
        1,
    ),
    "an id again a window later": (
        {},
        [Row("a", 0), Label("a", 1), Row("b", 90), Row("a", 150), Label("a", 151, "no")],
        {"row joined": 2, "label joined": 2, "row pending": 1},
        2,
    ),
    "an id again once it is forgotten": (
        {"max_remembered_ids": 0},
        [Row("a", 0), Label("a", 1), Row("a", 2), Label("a", 3)],
        {"row joined": 2, "label joined": 2},
        2,
    ),
    "the cap on rows evicts the oldest": (
        {"max_pending_rows": 2},
        [Row("a", 0), Row("b", 1), Row("c", 2), Label("a", 3), Label("b", 4)],
        JOINED | {"row evicted": 1, "row pending": 1, "label unmatched": 1},
        1,
    ),
    "the cap on rows also bounds early labels": (
        {"max_pending_rows": 1},
        [Label("a", 0), Label("b", 1), Row("b", 2)],
        JOINED | {"label unmatched": 1},
        1,
    ),
    "rows and labels beyond their memory wait on disk": (
        {"max_pending_bytes": 1},
        [Row("a", 0), Label("b", 1), Row("c", 2), Row("b", 3), Label("a", 4), Row("a", 5)],
        {"row joined": 2, "label joined": 2, "row pending": 1, "row repeated": 1},
        2,
    ),
    "with a default, a reported row waits for its window's end": (
        {"default_label": "no"},
        [Row("a", 0), Row("b", 1), Label("b", 2), Row("c", 100)],
        {"label joined": 1, "row pending": 3},
        0,
    ),
    "with a default, every row is learned at its window's end": (
        {"default_label": "no"},
        [Row("a", 0), Row("b", 1), Label("b", 2), Row("c", 102), Label("a", 103)],
        JOINED | {"row defaulted": 1, "row pending": 1, "label unmatched": 1},
        2,
    ),
    "with a settling time, the last label wins": (
        {"label_settle": 30},
        [Row("a", 0), Label("a", 90, "no"), Label("a", 110), Row("b", 141), Label("a", 142, "no")],
        JOINED | {"label corrected": 1, "label conflict": 1, "row pending": 1},
        1,
    ),
    "a row is not learned before its label has settled": (
        {"label_settle": 30},
        [Row("a", 0), Label("a", 90), Row("b", 120)],
        {"label joined": 1, "row pending": 2},
        0,
    ),
    "an ignored label leaves its row free for another": (
        {"ignore_labels": ((5, 6),)},
        [Row("a", 0), Label("a", 5, "no"), Label("a", 6, "no"), Label("a", 7)],
        JOINED | {"label ignored": 2},
        1,
    ),
    "also if both come before the row": (
        {"ignore_labels": ((5, 6),)},
        [Label("a", 5, "no"), Label("a", 7), Row("a", 8)],
        JOINED | {"label ignored": 1},
        1,
    ),
    "a row whose label is ignored is not learned as the default": (
        {"ignore_labels": ((5, 6),), "default_label": "no"},
        [Row("a", 0), Label("a", 5), Label("b", 6), Row("b", 7), Row("c", 100), Row("d", 150)],
        {"label ignored": 2, "row ignored": 2, "row pending": 2},
        0,
    ),
    "one topic's updates are not rows": (
        {"skip_repeats": True},
        [Row("a", 0), Row("a", 1), Label("a", 1), Row("a", 2), Row("b", 3)],
        JOINED | {"row pending": 1},
        1,
    ),
    "the default in a row's own record is no label": (
        {"skip_repeats": True, "default_label": "no"},
        [Row("a", 0), Label("a", 0, "no"), Label("a", 1)],
        {"label joined": 1, "label duplicate": 1, "row pending": 1},
        0,
    ),
    "a pause joins and does not learn": ({"pause_learning": True}, [Row("a", 0), Label("a", 1)], JOINED, 0),
    "a confirmed jump expires the old and keeps the new": (
        {},
        [Row("a", 0), Row("b", 1), Row("c", 9_000), Row("d", 9_001), Label("c", 9_002)],
        JOINED | {"row expired": 2, "row pending": 1},
        1,
    ),
}


@pytest.mark.parametrize("restarting", [False, True], ids=["one batch", "a restart after each message"])
@pytest.mark.parametrize("case", CASES)
def test_each_message_has_its_documented_outcome(case, restarting):
    settings, messages, expected, learned = CASES[case]
    task = new_task(**settings)
    for batch in [[message] for message in messages] if restarting else [messages]:
        arrive(task, *batch)
        task = restarted(task)
    assert outcomes(task) == expected
    assert task.learner.version == learned


@pytest.mark.parametrize("position", [0, 1, 2, 5])
@pytest.mark.parametrize("kind", [Row, Label])
@pytest.mark.parametrize("time", [0, -1, YEAR_2100])
def test_one_bad_clock_expires_nothing_else(time, kind, position):
    messages = [Row(f"r{i}", NOW + i) for i in range(6)] + [Label(f"r{i}", NOW + 10 + i) for i in range(6)]
    messages.insert(position, kind("odd", time))
    task = new_task()
    arrive(task, *messages)
    assert task.status().labels["joined"] == 6

    arrive(task, Row("x", NOW + 90), Row("y", NOW + 180), Row("z", NOW + 270))
    # One that is dated ahead waits on, since its window has not ended.
    assert task.status().pending_rows + task.status().pending_labels == 2 + (time > NOW)


@pytest.mark.parametrize("kind", [Row, Label])
def test_a_burst_from_a_bad_clock_does_not_stop_the_windows_for_ever(kind):
    task = new_task(default_label="no")
    arrive(task, Row("a", NOW), Row("b", NOW), *(kind(f"odd{i}", YEAR_2100) for i in range(5)))
    arrive(task, *(Row(f"r{i}", NOW + i) for i in range(1_000)))
    # Stream time is 100 messages behind the last.
    assert task.status().rows["defaulted"] == 2 + 1_000 - 101 - 100


def test_a_burst_from_a_clock_at_zero_expires_nothing():
    task = new_task()
    arrive(task, Row("a", NOW), Row("b", NOW), *(Row(f"odd{i}", 0) for i in range(300)))
    arrive(task, Row("c", NOW + 1), Row("d", NOW + 2), Label("a", NOW + 3), Label("c", NOW + 4))
    assert task.status().labels["joined"] == 2


def test_the_first_label_wins():
    task = new_task()
    arrive(task, Label("a", 0, "first"), Label("a", 1, "second"), Row("a", 2))
    assert task.learner.classes == ["first"]


def test_an_early_label_does_not_leak_into_its_own_prediction():
    assert arrive(new_task(), Label("a", 0), Row("a", 1)).predictions.predicted.tolist() == [-1]


def test_a_default_label_is_learned_in_the_order_of_the_rows():
    task = new_task(default_label="no")
    arrive(task, Row("a", 0), Row("b", 1), Label("b", 2, "fraud"))
    list(task.end_windows())
    assert task.learner.classes == ["no", "fraud"]


def test_a_sample_keeps_the_same_ids_whatever_their_order_and_all_are_predicted():
    ids = [f"r{i}" for i in range(4_000)]
    counts = []
    for order in (ids, ids[::-1]):
        task = new_task(train_sample=0.25)
        processed = arrive(task, *(Row(id, 0) for id in order), *(Label(id, 1) for id in ids))
        assert len(processed.predictions) == 4_000
        counts.append(outcomes(task))
    kept = counts[0]["row joined"]
    assert 900 < kept < 1_100
    rest = 4_000 - kept
    assert (
        counts
        == [{"row joined": kept, "label joined": kept, "row unsampled": rest, "label unsampled": rest}] * 2
    )


def test_one_topic_s_updates_are_not_predicted_for_ids_outside_the_sample_either():
    task, ids = new_task(skip_repeats=True, train_sample=0.1), [f"r{i}" for i in range(100)]
    processed = arrive(task, *(Row(id, 0) for id in ids * 3), *(Label(id, 1) for id in ids))
    assert processed.predictions.ids == ids
    counts = outcomes(task)
    assert counts["label unsampled"] == counts["row unsampled"] == 100 - counts["row joined"] > 50

from dataclasses import replace

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from driftline.models.base.registry import LEARNERS
from driftline.models.storage.container import pack, unpack
from driftline.pipeline.core.join.order import BEHIND, CAUGHT_UP
from driftline.pipeline.core.offline import run_offline
from driftline.pipeline.core.stored import changelog_record, redo_all
from tests.pipeline.core.driver import Label, Row, arrive, columns, new_task, outcomes, outputs, restarted

ids = st.integers(0, 12).map(str)
gaps = st.sampled_from([0, 0, 1, 1, 7, 40, 101, 1_000, -30])
absurd = st.sampled_from([None] * 15 + [0, -1, 4_102_444_800_000])
records = st.dictionaries(st.sampled_from("xyz"), st.sampled_from([None, 0.0, 1.5, -3.0, "a", "b"]))
join_settings = st.fixed_dictionaries(
    {
        "max_pending_rows": st.sampled_from([1, 3, None]),
        "max_state_bytes": st.sampled_from([None, None, 2_500]),
        "max_remembered_ids": st.sampled_from([0, 2, None]),
        "train_sample": st.sampled_from([1.0, 1.0, 0.6]),
        "default_label": st.sampled_from([None, None, "no"]),
        "skip_repeats": st.sampled_from([False, False, True]),
        "label_settle": st.sampled_from([0, 0, 30]),
        "ignore_labels": st.sampled_from([(), (), ((1_000_010, 1_000_300),)]),
    }
)


@st.composite
def streams(draw):
    now, messages = 1_000_000, []
    for is_label, id, gap, odd_time in draw(
        st.lists(st.tuples(st.booleans(), ids, gaps, absurd), min_size=5, max_size=50)
    ):
        now += gap
        time = now if odd_time is None else odd_time
        messages.append(
            Label(id, time, draw(st.sampled_from("pqr"))) if is_label else Row(id, time, draw(records))
        )
    return messages


def in_fits_and_starts(task, messages, choose):
    """Process a backlog that is fetched in pieces, with restores from snapshots and from the log."""
    inputs, fetched, taken = columns(messages), [0, 0], [0, 0]
    stored, log = restarted(task), []
    predictions, events = [], []
    while taken != [len(side) for side in inputs] or task.has_overdue:
        for side in (0, 1):
            fetched[side] = min(fetched[side] + choose([1, 0, 2, 9, 700]), len(inputs[side]))
        buffered = [inputs[side][taken[side] : fetched[side]] for side in (0, 1)]
        batch = task.next_batch(
            *buffered, tuple(CAUGHT_UP if fetched[side] == len(inputs[side]) else BEHIND for side in (0, 1))
        )
        processed = task.process(replace(batch, max_bytes=choose([1 << 24, 1 << 24, 1 << 16, 1])))
        taken = [taken[0] + len(processed.batch.features), taken[1] + len(processed.batch.labels)]
        predictions += outputs(processed)[0]
        events += outputs(processed)[1]
        log.append(pack(changelog_record(task, processed)))

        mishap = choose([None, None, "snapshot", "crash"])
        if mishap == "snapshot":
            stored, log = restarted(task), []
        elif mishap == "crash":
            task = restarted(stored)
            redo_all(task, map(unpack, log))
    if task.settings.default_label is not None or task.settings.label_settle:
        events += [event for processed in task.end_windows() for event in outputs(processed)[1]]
    return task, predictions, events


def assert_same_as_in_one_go(learner, join, messages, choose):
    whole = new_task(learner, **join)
    expected = [outputs(processed) for processed in run_offline(whole, [columns(messages)])]
    task, predictions, events = in_fits_and_starts(new_task(learner, **join), messages, choose)
    assert predictions == [one for part, _ in expected for one in part]
    assert events == [one for _, part in expected for one in part]
    assert outcomes(task) == outcomes(whole)
    assert repr(task.status().overall) == repr(whole.status().overall)
    return events


@settings(max_examples=150)
@given(st.sampled_from(list(LEARNERS)), join_settings, streams(), st.integers(0, 2**32))
def test_a_backlog_gives_the_same_for_any_fetching_batching_and_restoring(learner, join, messages, seed):
    generator = np.random.default_rng(seed)
    assert_same_as_in_one_go(
        learner, join, messages, lambda options: options[generator.integers(len(options))]
    )


@settings(max_examples=6)
@given(st.sampled_from(["adl", "kalman", "kalman-adl"]), st.integers(0, 2**32))
def test_so_does_a_long_one_whose_concept_changes(learner, seed):
    generator = np.random.default_rng(seed)
    features = generator.normal(size=(6_000, 2))
    labels = (features[:, 0] > 0) ^ (np.arange(6_000) // 2_000 == 1)
    messages = [Row(f"r{row}", row, values) for row, values in enumerate(features.tolist())]
    messages += [Label(f"r{row}", row + 60, str(label)) for row, label in enumerate(labels)]
    events = assert_same_as_in_one_go(
        learner, {}, messages, lambda options: options[generator.integers(len(options))]
    )
    assert "drift" in {kind for kind, *_ in events}


@settings(max_examples=300)
@given(join_settings, streams().flatmap(st.permutations), st.integers(1, 20))
def test_in_any_order_every_message_is_accounted_for(join, messages, size):
    task = new_task(**join)
    for start in range(0, len(messages), size):
        arrive(task, *messages[start : start + size])
        status, so_far = task.status(), messages[: start + size]
        rows = sum(isinstance(message, Row) for message in so_far)
        assert status.predictions == rows or (join["skip_repeats"] and status.predictions < rows)
        assert status.predictions == sum(status.rows.values()) + status.pending_rows
        assert len(so_far) - rows == sum(status.labels.values()) + status.pending_labels
        assert status.model_version == status.rows["joined"] + status.rows["defaulted"]
        assert max(status.pending_rows, status.pending_labels) <= (join["max_pending_rows"] or 50)
        assert status.pending_rows <= status.pending_bytes <= (join["max_state_bytes"] or 1 << 20)
    list(task.end_windows())
    assert (task.status().pending_rows, task.status().pending_labels, task.status().pending_bytes) == (
        0,
        0,
        0,
    )

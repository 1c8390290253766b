import logging
from dataclasses import replace

import pytest

from driftline.pipeline.core.monitors.status import Finding
from driftline.pipeline.observe.exporter import Exporter
from driftline.pipeline.observe.status_log import log_events
from tests.pipeline.status_examples import input_event, monitors, report

NO_JOINS = monitors(findings=(Finding("no_joins", None, None, "None join."),))


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def exporter(clock, caplog):
    caplog.set_level(logging.INFO)
    return Exporter("orders", clock)


def test_a_finding_is_logged_within_a_minute_though_no_more_input_comes(exporter, clock, caplog):
    for partition in range(3):
        exporter.reported(report(partition=partition, monitors=NO_JOINS))
    lines = []
    for clock.now in (5, 30, 60, 700):
        exporter.turned(ready=True)
        lines.append(len(caplog.messages))
    assert lines == [0, 1, 1, 2]
    assert caplog.messages[0] == "Partition 0: None join."


def test_a_finding_that_passes_or_moves_away_is_not_logged(exporter, clock, caplog):
    for partition in (0, 1):
        exporter.reported(report(partition=partition, monitors=NO_JOINS))
    exporter.reported(report())
    exporter.released(1)
    clock.now = 60
    exporter.turned(ready=True)
    assert caplog.messages == []


def test_new_wrong_times_and_empty_rows_are_logged_and_old_ones_are_not(exporter, caplog):
    exporter.reported(report(wrong_times=2, last_wrong_time=0, monitors=monitors(empty_rows=1)))
    assert caplog.messages == []
    for count in (3, 4):
        exporter.reported(
            report(wrong_times=count, last_wrong_time=2 * 10**12, monitors=monitors(empty_rows=count))
        )
    wrong, empty = caplog.messages
    assert "3 message(s) dated far ahead" in wrong and "2033-05-18T03:33:20Z" in wrong
    assert "3 row(s) with no usable feature" in empty


def test_a_stream_time_that_stands_still_is_logged(exporter, caplog):
    for behind in (0, 9_000, 11_000, 12_000):
        exporter.reported(report(times_behind=behind, stream_time=2 * 10**12))
    (line,) = caplog.messages
    assert "stood at 2033-05-18T03:33:20Z for 11000 messages" in line


@pytest.mark.parametrize(("positives", "lines"), [(0, 1), (1, 0)])
def test_a_positive_label_that_never_comes_is_logged(exporter, caplog, positives, lines):
    for labels in (0, 900, 1_100, 2_000):
        exporter.reported(report(confusion=[[labels, 0], [positives, 0]], positive_label="down"))
    assert ["'down', the --positive-label" in line and "'up'" in line for line in caplog.messages] == [
        True
    ] * lines


def test_input_events_get_a_line_each_up_to_a_limit(exporter, caplog):
    log_events([input_event("scale"), input_event("recovered"), *[input_event("stuck")] * 30])
    assert caplog.messages[0].startswith("The input 'amount' has changed scale. Details.")
    assert caplog.messages[1].startswith("The input 'amount' has recovered.")
    assert len(caplog.messages) == 21
    assert caplog.messages[-1].startswith("12 more events")


def test_the_summary_counts_this_process_s_work_once_and_logs_what_is_open(exporter, caplog):
    exporter.reported(report(confusion=[[1_000]]))
    exporter.reported(report(confusion=[[1_500]]))
    exporter.released(0)
    exporter.reported(report(confusion=[[1_500]]))
    last = report(confusion=[[2_200]], monitors=NO_JOINS, pending_labels=4)
    exporter.reported(replace(last, dead_letters={"malformed": 5}, skipped={"delete": 7}))
    assert exporter.summary().splitlines() == [
        "Predicted   1,200 rows",
        "Rows        1,200 joined, 10 still waiting",
        "Labels      1,200 joined, 4 still waiting for their row",
        "Dropped     2 dead letters (malformed), 7 skipped (delete)",
        "Findings    1 no joins",
    ]
    assert caplog.messages == ["Partition 0: None join."]

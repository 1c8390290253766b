"""A task whose labels are numbers."""

import math
from dataclasses import replace

import numpy as np
import pytest

from driftline.models.base.registry import create_learner
from driftline.models.errors import BadInputError
from driftline.models.storage.container import ArchiveError, pack, unpack
from driftline.models.storage.stored import Stored
from driftline.pipeline.core.choice import LearnerChoice
from driftline.pipeline.core.comparison import Comparison
from driftline.pipeline.core.settings import TaskSettings
from driftline.pipeline.core.stored import changelog_record, redo_all
from driftline.pipeline.core.task import Task
from tests.pipeline.core.driver import Label, Row, arrive, drain, outcomes, restarted

NUMBERS = LearnerChoice(target="number")


def number_task(choice=NUMBERS, window=100, **settings):
    return Task.start(choice, TaskSettings(window=window, **settings))


def numbered_stream(rows, delay=0, offset=0.0):
    """The messages and the labels, which are of both signs unless there is an offset."""
    random = np.random.default_rng(0)
    features = random.normal(size=(rows, 2))
    labels = offset + 3 * features[:, 0] + random.normal(size=rows)
    messages = [Row(f"r{row}", row, features[row].tolist()) for row in range(rows)]
    messages += [Label(f"r{row}", row + delay, repr(label)) for row, label in enumerate(labels.tolist())]
    return sorted(messages, key=lambda message: message.time), labels


def said(results):
    return np.concatenate([processed.predictions.probabilities for processed in results])


@pytest.mark.parametrize("offset", [0, 1.7e9])
def test_scores_are_of_what_was_sent_and_the_baseline_answers_on_arrival(offset):
    task, (messages, labels) = number_task(), numbered_stream(2_000, delay=30, offset=offset)
    mean, low, _, high = said(drain(task, messages))[31:].T
    truth, baseline = labels[31:], (labels.cumsum() / np.arange(1, 2_001))[:-31]
    status = task.status()
    for score, rows in ((status.overall, slice(None)), (status.recent, slice(-1_000, None))):
        errors = (mean - truth)[rows]
        expected = {
            "rmse": np.sqrt(np.mean(errors**2)),
            "mae": np.abs(errors).mean(),
            "baseline_rmse": np.sqrt(np.mean((baseline - truth)[rows] ** 2)),
            "coverage": ((low <= truth) & (truth <= high))[rows].mean(),
            "interval_width": (high - low)[rows].mean(),
            "bias": errors.mean(),
        }
        assert score.scored == len(errors)
        assert score.figures() == pytest.approx(expected, rel=1e-4, abs=1e-3)
    assert status.latest_predictions["prediction_mean"] == pytest.approx(mean[-1_000:].mean(), abs=1e-3)
    assert status.monitors.measured_time == 1_499.5


def test_batches_restarts_and_a_redo_change_nothing():
    choice = replace(NUMBERS, challengers={"other": LearnerChoice(seed=1)})
    settings = {"keep_outcomes": True, "label_settle": 5, "entities": (("1",),)}
    whole, cut = (number_task(choice, **settings) for _ in range(2))
    messages, parts = numbered_stream(1_500, delay=30)[0], []
    expected = said(drain(whole, messages))
    for start in range(0, len(messages), 431):
        stored = restarted(cut)
        parts += (results := drain(cut, messages[start : start + 431], max_bytes=20_000))
        redo_all(stored, [unpack(pack(changelog_record(cut, processed))) for processed in results])
        cut = stored
    assert np.array_equal(said(parts), expected)
    for part in ("overall", "recent", "challengers", "latest_predictions"):
        assert getattr(cut.status(), part) == getattr(whole.status(), part)
    assert whole.status().challengers[0].scored > 1_300


def test_a_challengers_lead_is_the_difference_in_squared_error():
    messages, other = numbered_stream(1_500)[0], LearnerChoice(seed=1, target="number")
    both, alone = number_task(replace(NUMBERS, challengers={"other": other})), number_task(other)
    both.models.live.learner.partial_fit([[0.0, 0.0]] * 50, [5.0] * 50)
    alone.learner.partial_fit([[0.0, 0.0]], [0.0])
    both.models.learners["other"].partial_fit([[0.0, 0.0]], [0.0])
    for task in (both, alone):
        drain(task, messages)
    live, own = (task.status().overall.squared_error / 1_500 for task in (both, alone))
    (challenger,) = both.status().challengers
    assert live > own
    assert (challenger.loss, challenger.lead) == pytest.approx((own, live - own), rel=0.05)


@pytest.mark.parametrize("absurd", ["1e12", "-1.7e308"])
def test_an_absurd_label_counts_in_the_scores_and_does_not_stay_in_the_baseline(absurd):
    task, (messages, labels) = number_task(), numbered_stream(3_000)
    messages[2_001] = messages[2_001]._replace(label=absurd)
    drain(task, messages)
    status = restarted(task).status()
    assert 1e9 < status.overall.figures()["rmse"] < math.inf
    assert status.recent.figures()["baseline_rmse"] == pytest.approx(labels[-1_000:].std(), rel=0.05)


def test_an_absurd_label_does_not_keep_a_better_challenger_from_winning():
    live, own = np.random.default_rng(0).chisquare(1, (2, 10_000)) * [[1.5], [1]]
    live[500], own[500] = 1e24, 1.001e24
    comparison = Comparison()
    comparison.record(live, own, is_bounded=False)
    assert comparison.is_surely_better(1)


def test_an_unreported_row_is_worth_the_default_and_a_report_replaces_it():
    task, random = number_task(window=200, default_label="0", keep_outcomes=True), np.random.default_rng(0)
    is_keen = random.random(8_000) < 0.5
    values = np.where(random.random(8_000) < 0.2 * is_keen, 50.0, 0.0)
    messages = [Row(f"r{row}", row, [float(keen)]) for row, keen in enumerate(is_keen)]
    messages += [
        Label(f"r{row}", row + int(random.exponential(30)) % 190, "50") for row in values.nonzero()[0]
    ]
    expected = said(drain(task, sorted(messages, key=lambda message: message.time)))[-2_000:, 0]
    list(task.end_windows())
    assert expected[is_keen[-2_000:]].mean() == pytest.approx(10, abs=2.5)
    assert expected[~is_keen[-2_000:]].mean() == pytest.approx(0, abs=1.5)
    assert outcomes(task)["row defaulted"] == (values == 0).sum()
    assert task.status().recent.labelled == values[-1_000:].sum()


def test_two_spellings_of_a_number_are_one_label():
    task = number_task()
    first, again = ("0", "2.50", "-1"), ("-0.0", "2.5e0", "1")
    arrive(task, *(Row(f"r{n}", n) for n in range(3)))
    arrive(task, *(Label(f"r{n}", 5, text) for texts in (first, again) for n, text in enumerate(texts)))
    assert outcomes(task) == {"row joined": 3, "label joined": 3, "label duplicate": 2, "label conflict": 1}


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"positive_label": "1"}, "--positive-label is for flagging a class"),
        ({"positive_label": "1", "flag_rate": 0.1}, "--flag-rate is for flagging a class"),
        ({"positive_label": "1", "threshold": 0.0}, "--threshold is for flagging a class"),
        ({"default_label": "ok"}, "--default-label must be a finite number, not 'ok'"),
        ({"default_label": "inf"}, "--default-label must be a finite number"),
    ],
)
def test_what_makes_no_sense_for_a_number_is_refused(settings, cause):
    with pytest.raises(BadInputError, match=cause):
        number_task(**settings)


def test_a_model_of_the_other_target_is_refused():
    with pytest.raises(BadInputError, match="sgd predicts only classes"):
        number_task(replace(NUMBERS, challengers={"other": LearnerChoice("sgd")}))
    with pytest.raises(BadInputError, match="predicts a class"):
        number_task().replace_learner(create_learner("sgd"))
    with pytest.raises(BadInputError, match="predicts a number, but --target says class"):
        number_task().configure(LearnerChoice(target="class"))


@pytest.mark.parametrize(("label", "may_lack"), [(np.float64(math.inf).view(np.int64), True), (-1, False)])
def test_a_stored_label_that_is_no_number_is_damage(label, may_lack):
    with pytest.raises(ArchiveError, match="must hold finite numbers"):
        number_task().target.read_labels(Stored(np.array([0, label])), 2, 0, may_lack)

import re
from html.parser import HTMLParser

import numpy as np
import pytest

from driftline.models.errors import BadInputError
from driftline.pipeline.core.choice import LearnerChoice
from driftline.pipeline.core.settings import TaskSettings
from driftline.pipeline.core.task import Task
from driftline.pipeline.report.page import MAX_CLASSES, Timeline, write_report
from tests.pipeline.core.driver import Label, Row, arrive
from tests.pipeline.status_examples import event, monitors, number_status_changes, status

NOW = 1_767_225_600_000


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.texts = [], [], []
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.texts += [data.strip()] if data.strip() else []


def timeline(name="adl", **changes):
    recorded = Timeline(name)
    latest = status(**changes)
    recorded.record(latest, [event("drift", latest.model_version)])
    return recorded


@pytest.fixture
def page(tmp_path):
    def written(*timelines, title="run", has_times=False):
        write_report(tmp_path / "report.html", title, timelines, has_times)
        return Page(tmp_path / "report.html")

    return written


def test_learners_are_compared_on_a_page_that_loads_nothing(page):
    compared = page(timeline(), timeline("sgd", confusion=((40, 40), (10, 10))))
    text = " ".join(compared.texts)
    assert "adl 75.0% 0.390" in text
    assert "sgd 50.0% 0.000" in text
    assert "down 15 5 75.0% 42.9% up 20 60 75.0% 92.3%" in text
    sources = [value for name, value in compared.attributes if name in ("src", "href")]
    assert len(sources) == 7
    assert all(source.startswith("data:") for source in sources)


def test_names_stay_text(page):
    names = ("<script>alert(1)</script>", '" onmouseover="$\\frac{')
    shown = page(timeline(names[0], classes=names), title=names[0])
    assert set(names) <= set(shown.texts)
    assert "script" not in shown.tags
    assert "onmouseover" not in dict(shown.attributes)


def test_a_real_run_shows_its_decisions_its_challenger_and_its_broken_input(page):
    name, x = "<script>amount", np.random.default_rng(0).normal(size=6_000)
    choice = LearnerChoice("sgd", challengers={"<b>other": LearnerChoice("sgd", seed=1)})
    task, recorded = Task.start(choice, TaskSettings(positive_label="<i>")), Timeline("sgd")
    for start in range(0, len(x), 500):
        scale, messages = 100 if start >= 5_000 else 1, []
        for n in range(start, start + 500):
            messages += [Row(str(n), n, {name: scale * x[n]}), Label(str(n), n, "<i>" if x[n] > 1 else "no")]
        events = arrive(task, *messages).events
        recorded.record(task.status(), events)

    shown, status = page(recorded), task.status()
    text, ranking, (other,) = " ".join(shown.texts), status.monitors.overall_ranking, status.challengers
    assert f"sgd {ranking.average_precision:.3f} {ranking.recall:.1%} {ranking.precision:.1%}" in text
    assert f"baseline: guessing {ranking.positives / ranking.rows:.3f}" in text
    assert text.index("Average precision") < text.index("Recall") and "Accuracy" not in text
    assert (
        f"<b>other sgd {other.scored:,} {other.loss:.4g} {other.lead:+.3g} ± {other.uncertainty:.3g}" in text
    )
    assert f"{name} scale 1970-01-01T00:00:05Z Its typical size is" in text
    assert f"Still open: The input '{name}' has changed scale." in text
    assert "script" not in shown.tags


def test_a_positive_label_that_never_came_has_a_page(page):
    assert "0 of 0 scored rows were positive." in page(timeline(positive_label="up")).texts


def test_a_number_leads_with_its_error_and_has_no_classes(page):
    text = " ".join(page(timeline(**number_status_changes())).texts)
    assert "adl 2.00 1.50 0.500 79.0% 6.00 baseline: the mean label so far 5.00" in text
    assert "class" not in text.partition("Driftline run")[2] and "Accuracy" not in text


def test_one_class_with_nearly_all_labels_puts_log_loss_first(page):
    skewed = timeline(confusion=((990, 0), (10, 0)))
    assert "Learner Log loss Accuracy Kappa adl 0.500 99.0% 0.000 baseline: a constant 0.0560" in " ".join(
        page(skewed).texts
    )


@pytest.mark.parametrize(
    ("times", "axis"),
    [
        ((NOW, NOW + 3_000), "event time"),
        ((-62_135_596_800_000, 253_402_300_799_000), "event time"),  # the years 1 to 9999
        ((NOW, NOW), "the number of labels"),
        ((None, None), "the number of labels"),
    ],
)
def test_charts_run_on_event_time_if_the_times_differ(page, times, axis):
    recorded = Timeline("adl")
    for count, time in enumerate(times, 1):
        measured = monitors(measured_time=time or np.nan)
        recorded.record(status(np.full((2, 2), 500 * count), stream_time=time, monitors=measured), [])
    assert axis in " ".join(page(recorded, has_times=True).texts)


def test_rare_classes_share_a_row(page):
    shown = page(timeline(confusion=np.diag(range(1, 41)), classes=tuple(map(str, range(1, 41)))))
    rare = sum(range(1, 41 - MAX_CLASSES))
    assert re.search(rf"others (0 ){{{MAX_CLASSES}}}{rare} 100.0%", " ".join(shown.texts))


def test_runs_with_no_row_or_no_label_have_a_page(page):
    assert "No rows were processed." in page(Timeline("adl")).texts
    assert "–" in page(timeline(confusion=np.zeros((0, 0)), classes=())).texts


def test_an_unwritable_path_is_named(tmp_path):
    with pytest.raises(BadInputError, match=r"absent.*--report"):
        write_report(tmp_path / "absent" / "report.html", "run", [])

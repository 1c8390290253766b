import re
from html.parser import HTMLParser

import numpy as np
import pytest

from driftline.models.errors import BadInputError
from driftline.pipeline.report.page import MAX_CLASSES, Timeline, write_report
from tests.pipeline.status_examples import event, status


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
    def written(*timelines, title="run"):
        write_report(tmp_path / "report.html", title, timelines)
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

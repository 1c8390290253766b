import re

import numpy as np
import pytest

from driftline.models.base.steps import Structure
from driftline.pipeline.report.live import watching
from driftline.pipeline.report.timeline import Timeline
from tests.pipeline.status_examples import event, status


@pytest.fixture
def screen(capsys, monkeypatch):
    def drawn(latest, events=(), columns=80, total_rows=200):
        for name, value in {"TERM": "xterm", "FORCE_COLOR": "1", "COLUMNS": columns, "LINES": 99}.items():
            monkeypatch.setenv(name, str(value))
        timeline = Timeline("adl")
        timeline.record(latest, events)
        with watching("adl on [/bold]\x1b[2J.csv", total_rows, timeline) as show:
            show(latest, events)
        last_frame = capsys.readouterr().err.rpartition("\x1b[2K")[2]
        return re.sub(r"\x1b\[[0-9;?]*[mhl]", "", last_frame)

    return drawn


def test_the_screen_shows_the_run_and_fits_a_small_terminal(screen):
    deep = Structure(9, 27, 90, (3,) * 9, (0,) * 8 + (1,), {})
    text = screen(status(structure=deep), [event("warning", 40), event("warning", 45), event("drift", 50)])
    for expected in (r"[/bold]\x1b[2J.csv", "110 of 200 rows", "75.0%", "9 layers, 27 nodes", "layer 9", "▼"):
        assert expected in text
    assert re.search(r"label 50 +drift.*\n.*label 45 +warning ×2", text)
    assert len(text.splitlines()) < 24
    assert max(map(len, text.splitlines())) <= 80


@pytest.mark.parametrize("columns", [10, 300])
@pytest.mark.parametrize("confusion", [np.zeros((0, 0)), [[1]], [[0, 5], [5, 0]]])
def test_any_width_and_any_start_can_be_drawn(screen, columns, confusion):
    assert "Driftline" in screen(status(confusion), columns=columns, total_rows=None)

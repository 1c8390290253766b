import sys

from driftline.pipeline.report.progress import progress


def test_nothing_is_shown_without_a_terminal(capsys):
    with progress("Reading", 10) as advance:
        advance(3)
    assert tuple(capsys.readouterr()) == ("", "")


def test_a_terminal_gets_the_count_and_the_description_as_text(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    with progress("[/bold] {x}.csv", 2_000) as advance:
        advance(1_500)
    shown = capsys.readouterr().err
    assert "[/bold] {x}.csv" in shown
    assert "1,500 of 2,000" in shown

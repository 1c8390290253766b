"""Ctrl-C, or any other exception, in the middle of `partial_fit`."""

import signal
import sys

import numpy as np
import pytest

from driftline.models import SGDMLP
from driftline.models.base.registry import BUILT_IN, create_learner
from driftline.models.errors import DriftlineError
from driftline.models.storage.container import pack
from tests.models.streams import plane

pytestmark = pytest.mark.checked


def press_ctrl_c_on_widening(monkeypatch, kind, times):
    widen = kind._widen

    def interrupted(*arguments):
        monkeypatch.setattr(kind, "_widen", widen)
        for _ in range(times):
            signal.raise_signal(signal.SIGINT)
        widen(*arguments)

    monkeypatch.setattr(kind, "_widen", interrupted)


def test_ctrl_c_ends_the_call_after_a_whole_number_of_rows(monkeypatch):
    features, labels = plane(6_000)
    learner, handler = SGDMLP(), signal.getsignal(signal.SIGINT)
    press_ctrl_c_on_widening(monkeypatch, SGDMLP, times=1)
    with pytest.raises(KeyboardInterrupt):
        learner.partial_fit(features, labels)
    assert 0 < learner.version < 6_000 and signal.getsignal(signal.SIGINT) is handler
    learner.partial_fit(features[learner.version :], labels[learner.version :])
    assert pack(learner.snapshot()) == pack(SGDMLP().partial_fit(features, labels).snapshot())


@pytest.mark.parametrize("name", BUILT_IN)
def test_after_a_second_ctrl_c_the_new_feature_is_still_learned(name, monkeypatch):
    features, labels = plane(3_000)
    records = [{"a": a, "b": b} for a, b in features[:, :2].tolist()]
    learner = create_learner(name).partial_fit([{"a": row["a"]} for row in records[:50]], labels[:50])
    press_ctrl_c_on_widening(monkeypatch, type(learner), times=2)
    with pytest.raises(KeyboardInterrupt):
        learner.partial_fit(records, labels)
    assert learner.version == 50
    assert (learner.partial_fit(records, labels).predict(records) == labels).mean() > 0.93


def interrupt_at(line):
    """A trace function that raises at the learners' `line`-th line of Python."""

    def trace(frame, event, argument):
        nonlocal line
        if "models" not in frame.f_globals.get("__name__", "") or frame.f_code.co_name == "ctrl_c_deferred":
            return None
        line -= event == "line"
        if line == 0:
            raise KeyboardInterrupt
        return trace

    return trace


@pytest.mark.parametrize("name", BUILT_IN)
def test_an_exception_at_any_line_leaves_a_sound_learner_or_a_clear_error(name):
    records, labels = [{"a": 1.0}, {"a": 2.0, "b": 1.0}, {"c": "x", "b": 3.0}], [0, 1, 2]
    create_learner(name).partial_fit(records, labels)
    sound, lines = 0, range(1, 700, 7)
    for line in lines:
        learner = create_learner(name).partial_fit(records[:1], labels[:1])
        sys.settrace(interrupt_at(line))
        try:
            learner.partial_fit(records, labels)
        except KeyboardInterrupt:
            pass
        finally:
            sys.settrace(None)
        try:
            probabilities = learner.partial_fit(records, labels).predict_proba(records)
        except DriftlineError as error:
            assert "cut short" in str(error)
        else:
            np.testing.assert_allclose(probabilities.sum(axis=1), 1.0, atol=1e-6)
            sound += 1
    assert sound > 0.9 * len(lines)

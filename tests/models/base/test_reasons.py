from dataclasses import astuple

import numpy as np
import pytest

from driftline.models import SGDMLP
from driftline.models.base import reasons
from driftline.models.base.reasons import run_with_reasons
from driftline.models.base.registry import BUILT_IN, create_learner
from driftline.models.inputs.tables import predict_only, predict_then_learn, rows_of
from driftline.models.storage.container import pack
from tests.models.streams import mixed

every_learner = pytest.mark.parametrize("name", BUILT_IN)


def payments(count):
    """Fraud has one of two causes, a large amount or one shop. Per row: its record, and its causes."""
    random = np.random.default_rng(0)
    numbers, shops = random.normal(size=(count, 5)), random.integers(10, size=count)
    records = [
        dict(zip(["amount", "n1", "n2", "n3", "n4"], row, strict=True), shop=f"s{shop}", day=f"d{place % 7}")
        for place, (row, shop) in enumerate(zip(numbers.tolist(), shops, strict=True))
    ]
    causes = [{"amount": row["amount"] > 1.2, "shop": row["shop"] == "s3"} for row in records]
    return records, [{name for name, holds in cause.items() if holds} for cause in causes]


@every_learner
def test_the_first_reason_for_a_flag_is_its_true_cause(name):
    records, causes = payments(8_000)
    steps = predict_then_learn(rows_of(records), ["fraud" if cause else "ok" for cause in causes])
    learner, late = create_learner(name), np.arange(8_000) >= 6_000
    outcome, found = run_with_reasons(learner, steps, 2, "fraud", late)
    assert not any(found[:6_000])
    flagged = late & (outcome.probabilities[:, learner.classes.index("fraud")] > 0.5)
    for cause in ("amount", "shop"):
        firsts = [found[row][0] for row in np.flatnonzero(flagged) if causes[row] == {cause}]
        assert len(firsts) > 100
        assert np.mean([feature == cause and size > 0 for feature, size in firsts]) > 0.95


@every_learner
def test_reasons_change_no_result_however_the_work_is_cut(name, monkeypatch):
    records, labels = mixed(700)
    steps = predict_then_learn(rows_of(records), labels.astype(str).tolist())
    plain, whole, cut = (create_learner(name) for _ in range(3))
    expected, (_, found) = plain.run(steps), run_with_reasons(whole, steps, 3)
    monkeypatch.setattr(reasons, "_NUMBERS_A_CALL", 700)
    outcome, found_in_parts = run_with_reasons(cut, steps, 3)
    np.testing.assert_equal(astuple(outcome), astuple(expected))
    assert pack(cut.snapshot()) == pack(whole.snapshot()) == pack(plain.snapshot())
    assert found == found_in_parts and found[0] is None and len(found[-1]) in (2, 3)


def test_a_contribution_is_the_fall_in_log_odds_without_the_feature():
    records, labels = mixed(500)
    learner, row = SGDMLP().partial_fit(records, labels), {"a": 2.0, "b": 45.0, "shop": "s1", "unknown": 1.0}
    _, [found] = run_with_reasons(learner, predict_only(rows_of([row])), None, "1")
    chances = learner.predict_proba([row, *({**row, name: None} for name, _ in found)])[:, 1]
    log_odds = np.log(chances / (1 - chances))
    assert {name for name, _ in found} == {"a", "b", "shop"}
    np.testing.assert_allclose([size for _, size in found], log_odds[0] - log_odds[1:], rtol=1e-6)
    assert found == sorted(found, key=lambda reason: -abs(reason[1]))


def test_a_class_that_was_never_learned_has_no_reasons():
    records, labels = mixed(50)
    steps = predict_only(rows_of(records[:2]))
    assert run_with_reasons(SGDMLP().partial_fit(records, labels), steps, 3, "fraud")[1] == [None, None]

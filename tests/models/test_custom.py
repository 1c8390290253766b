"""The manual's example of a user's own learner, and the checks that are offered for one."""

import random
import re

import numpy as np
import pytest

from driftline.models.base import registry
from driftline.models.custom import category_key, check_learner, feature_key
from driftline.models.errors import BadInputError, DriftlineError
from tests.models.streams import plane
from tests.support import ROOT

MANUAL = (ROOT / "docs/library.md").read_text("utf-8").partition("## Your own learner")[2]
SOURCE, PROJECT = (re.search(f"```{kind}\n(.*?)```", MANUAL, re.DOTALL)[1] for kind in ("python", "toml"))
exec(SOURCE, example := {"__name__": __name__})
Perceptron = example["Perceptron"]


def test_the_example_learns_tables_and_changes_its_rate():
    features, labels = plane(1_000)
    learner = Perceptron().partial_fit(features, labels).with_settings({"rate": "0.1"})
    assert (learner.predict(features) == labels).mean() > 0.95 and learner.settings.rate == 0.1


def test_a_row_has_keys_for_numbers_and_categories_and_none_for_missing_values():
    learner = Perceptron().partial_fit([{"x": 2.0, "day": "mon", "y": np.nan, "z": None}], ["a"])
    assert {key for _, key in learner.weights} == {feature_key("x"), category_key("day", "mon")}


class Unseeded(Perceptron):
    def predict_one(self, row):
        return {label: random.random() for label in self.classes}


class LearnsWhilePredicting(Perceptron):
    def predict_one(self, row):
        self.weights["asked", 0] = self.weights.get(("asked", 0), 0) + 1
        return super().predict_one(row)


class Forgetful(Perceptron):
    def set_state(self, state):
        super().set_state({"weights": state["weights"][1:]})


class Unstorable(Perceptron):
    def get_state(self):
        return {"weights": self.weights}


@pytest.mark.parametrize(
    ("faulty", "rule"),
    [
        (Unseeded, "seed all that is random"),
        (LearnsWhilePredicting, "Predicting must change nothing"),
        (Forgetful, "restored learner must go on exactly"),
        (Unstorable, "state must be JSON values"),
    ],
)
def test_the_checks_name_the_rule_that_is_broken(faulty, rule):
    with pytest.raises(AssertionError, match=rule):
        check_learner(faulty)


@pytest.mark.parametrize("said", [{"a": np.nan}, {"a": -1.0}, {"a": np.inf}, {"other": 1.0}])
def test_a_prediction_that_is_no_probability_is_an_error(said):
    learner = Perceptron().partial_fit([[1.0]], ["a"])
    learner.predict_one = lambda row: said
    with pytest.raises(DriftlineError, match="perceptron predicted"):
        learner.predict([[1.0]])


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("absent_package:Mine", "No module named 'absent_package'"),
        ("random:Random", "give it `name = 'mine'`"),
    ],
)
def test_a_broken_entry_point_is_named_and_harms_no_other_learner(path, message, tmp_path, monkeypatch):
    (info := tmp_path / "mine-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (info / "entry_points.txt").write_text(f"[driftline.learners]\nmine = {path}\nsgd = {path}\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(registry, "LEARNERS", type(registry.LEARNERS)())
    with pytest.raises(BadInputError, match=message):
        registry.create_learner("mine")
    assert registry.create_learner("sgd").name == "sgd"

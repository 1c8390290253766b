import doctest
import re

import numpy as np
import pytest
from river import checks, datasets, evaluate, metrics
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from driftline.models import river, sklearn
from driftline.models.base.registry import LEARNERS
from driftline.models.river import RiverClassifier
from driftline.models.sklearn import SklearnClassifier
from tests.support import ROOT

every_learner = pytest.mark.parametrize("name", list(LEARNERS))


@pytest.mark.parametrize("module", [river, sklearn])
def test_the_examples_run(module):
    results = doctest.testmod(module)
    assert results.attempted and not results.failed


@pytest.mark.parametrize(
    "name", ["sgd", *(pytest.param(name, marks=pytest.mark.soak) for name in ("adl", "kalman", "kalman-adl"))]
)
def test_rivers_checks(name):
    checks.check_estimator(RiverClassifier(name))


@every_learner
def test_rivers_progressive_validation(name):
    accuracy = evaluate.progressive_val_score(datasets.Phishing(), RiverClassifier(name), metrics.Accuracy())
    assert accuracy.get() > 0.85


@every_learner
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_scikit_learns_checks(name):
    check_estimator(SklearnClassifier(name))


@every_learner
def test_cross_validation_of_a_pipeline_on_sorted_rows(name):
    pipeline = make_pipeline(StandardScaler(), SklearnClassifier(name))
    assert cross_val_score(pipeline, *load_iris(return_X_y=True)).mean() > 0.85


def test_declared_classes_have_their_columns_before_they_are_seen():
    classifier = clone(SklearnClassifier("sgd", settings={"nodes": 30}))
    classifier.partial_fit([[1.0, "x"], [9.0, None]] * 200, ["c", "a"] * 200, classes=["a", "b", "c"])
    assert classifier.classes_.tolist() == ["a", "b", "c"] and classifier.model_.settings.nodes == 30
    np.testing.assert_allclose(classifier.predict_proba([[1.0, "x"]]), [[0, 0, 1]], atol=0.05)


def test_the_examples_in_the_manual_run(tmp_path, monkeypatch):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/library.md").read_text(), re.DOTALL)
    monkeypatch.chdir(tmp_path)
    exec("".join(examples), {})
    assert {path.name for path in tmp_path.iterdir()} == {"prices.model", "filtered.model"}

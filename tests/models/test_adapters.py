import doctest
import re

import numpy as np
import pytest
from river import checks, datasets, evaluate, metrics
from sklearn.base import clone
from sklearn.datasets import load_iris, make_friedman1
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from driftline.models import river, sklearn
from driftline.models.base.registry import LEARNERS
from driftline.models.river import RiverClassifier, RiverRegressor
from driftline.models.sklearn import SklearnClassifier, SklearnRegressor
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


def test_the_regressor_passes_rivers_checks():
    checks.check_estimator(RiverRegressor())


def test_the_regressor_in_rivers_progressive_validation():
    regressor, days = RiverRegressor(), datasets.TrumpApproval()
    assert regressor.predict_one({"a": 1.0}) == 0.0 and regressor.predict_quantiles_one({"a": 1.0}) == {}
    assert evaluate.progressive_val_score(days, regressor, metrics.MAE()).get() < 0.5
    quantiles = regressor.predict_quantiles_one(list(days)[-1][0])
    assert 38 < quantiles[0.1] < quantiles[0.5] < quantiles[0.9] < 45


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_the_regressor_passes_scikit_learns_checks():
    check_estimator(SklearnRegressor())


def test_the_fitted_regressors_intervals_hold_on_new_rows():
    X, y = make_friedman1(6_000, noise=1.0, random_state=0)
    regressor = SklearnRegressor().fit(X[:4_000], y[:4_000])
    low, _, high = regressor.predict_quantiles(X[4_000:]).T
    assert regressor.score(X[4_000:], y[4_000:]) > 0.9
    assert 0.75 < np.mean((low <= y[4_000:]) & (y[4_000:] <= high)) < 0.87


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

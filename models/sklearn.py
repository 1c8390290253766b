"""Any learner as a scikit-learn classifier, and `kalman-adl` as a regressor. Needs the `sklearn` extra."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, Self, cast

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from driftline.models.base.classifier import Classifier
from driftline.models.base.registry import DEFAULT_LEARNER, NUMBER, learner_type
from driftline.models.base.regressor import Regressor
from driftline.models.errors import BadInputError
from driftline.models.numeric.arrays import Floats

_AS_GIVEN = {"dtype": None, "ensure_all_finite": False, "accept_sparse": "csr"}


class _Estimator(BaseEstimator):  # type: ignore[misc]
    model_: Any

    def __init__(
        self,
        learner: str = DEFAULT_LEARNER,
        *,
        seed: int = 0,
        settings: Mapping[str, Any] | None = None,
        passes: int = 5,
        shuffle: bool = True,
    ) -> None:
        self.learner, self.seed, self.settings = learner, seed, settings
        self.passes, self.shuffle = passes, shuffle

    def fit(self, X: Any, y: Any) -> Self:
        if not isinstance(self.passes, int | np.integer) or self.passes < 1:
            raise BadInputError(f"passes must be a whole number from 1, not {self.passes!r}.")
        X, y = self._read(X, y, afresh=True)
        random = np.random.default_rng(self.seed % 2**64)
        for _ in range(self.passes):
            order = random.permutation(len(y)) if self.shuffle else slice(None)
            self.model_.partial_fit(X[order], y[order])
        return self

    @abstractmethod
    def _read(self, X: Any, y: Any, afresh: bool) -> tuple[Any, NDArray[Any]]:
        """The checked table and labels. With `afresh`, it also makes a new `model_`."""

    def _asked(self, X: Any) -> Any:
        check_is_fitted(self)
        return validate_data(self, _as_table(X), reset=False, **_AS_GIVEN)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.sparse = True
        return tags


class SklearnClassifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """A Driftline learner for pipelines, searches and cross-validation. The learner itself is `model_`.

    `partial_fit` takes its rows as a stream, in order. `fit` takes them as a set: it starts afresh and makes
    `passes` over them, each in a new order unless `shuffle` is off.

    >>> SklearnClassifier("sgd").fit([[1.0], [9.0]] * 20, ["low", "high"] * 20).predict([[8.0]]).tolist()
    ['high']
    """

    classes_: NDArray[Any]
    model_: Classifier

    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> Self:
        """`classes` need not be given. Those that are get a column in `predict_proba` before they are seen."""
        X, y = self._read(X, y, afresh=not hasattr(self, "model_"))
        if classes is not None:
            self.classes_ = np.union1d(self.classes_, classes)
        self.model_.partial_fit(X, y)
        return self

    def predict_proba(self, X: Any) -> Floats:
        table = self._asked(X)
        known = self.model_.predict_proba(table)
        probabilities = np.zeros((len(known), len(self.classes_)))
        probabilities[:, np.searchsorted(self.classes_, self.model_.classes_)] = known
        return probabilities

    def predict(self, X: Any) -> NDArray[Any]:
        best = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[best])

    def _read(self, X: Any, y: Any, afresh: bool) -> tuple[Any, NDArray[Any]]:
        X, y = validate_data(self, _as_table(X), y, reset=afresh, **_AS_GIVEN)
        check_classification_targets(y)
        if afresh:
            self.model_ = cast(Classifier, learner_type(self.learner)(self.seed, **(self.settings or {})))
        self.classes_ = np.unique(y) if afresh else np.union1d(self.classes_, y)
        return X, y


class SklearnRegressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    """Like `SklearnClassifier`, for labels that are numbers.

    `fit` makes one pass by default. In later ones the learner meets labels that it knows, and narrows its intervals.

    >>> SklearnRegressor().fit([[1.0], [9.0]] * 100, [10, 90] * 100).predict([[9.0]]).round(-1).tolist()
    [90.0]
    """

    model_: Regressor

    def __init__(
        self,
        learner: str = DEFAULT_LEARNER,
        *,
        seed: int = 0,
        settings: Mapping[str, Any] | None = None,
        passes: int = 1,
        shuffle: bool = True,
    ) -> None:
        super().__init__(learner, seed=seed, settings=settings, passes=passes, shuffle=shuffle)

    def partial_fit(self, X: Any, y: Any) -> Self:
        X, y = self._read(X, y, afresh=not hasattr(self, "model_"))
        self.model_.partial_fit(X, y)
        return self

    def predict(self, X: Any) -> Floats:
        table = self._asked(X)
        return self.model_.predict(table)

    def predict_quantiles(self, X: Any) -> Floats:
        """For each row of X, its label's quantiles at 0.1, 0.5 and 0.9."""
        table = self._asked(X)
        return self.model_.predict_quantiles(table)

    def _read(self, X: Any, y: Any, afresh: bool) -> tuple[Any, NDArray[Any]]:
        X, y = validate_data(self, _as_table(X), y, reset=afresh, y_numeric=True, **_AS_GIVEN)
        if afresh:
            self.model_ = cast(
                Regressor, learner_type(self.learner, NUMBER)(self.seed, **(self.settings or {}))
            )
        return X, y


def _as_table(table: Any) -> Any:
    """scikit-learn would turn the numbers of a list that also holds text into text."""
    return np.array(table, object) if isinstance(table, list | tuple) else table

"""Any learner as a River classifier, and `kalman-adl` as a regressor. Needs the `river` extra."""

from collections.abc import Hashable, Mapping
from typing import Any, cast

from river import base

from driftline.models.base.classifier import Classifier
from driftline.models.base.registry import DEFAULT_LEARNER, NUMBER, learner_type
from driftline.models.base.regressor import Regressor
from driftline.models.base.steps import QUANTILES


class RiverClassifier(base.Classifier):
    """A Driftline learner that takes River's rows, one at a time.

    Parameters
    ----------
    learner
        The learner's name, as in `--learner`.
    seed
        Seeds all that is random. None is the same as 0.
    settings
        The learner's settings by name.

    Attributes
    ----------
    model
        The learner itself, for `save_models`.

    Examples
    --------
    >>> classifier = RiverClassifier("sgd", settings={"nodes": 20})
    >>> for price in [1.0, 9.0] * 100:
    ...     classifier.learn_one({"price": price}, price > 5)
    >>> classifier.predict_one({"price": 8.0})
    True
    """

    def __init__(
        self, learner: str = DEFAULT_LEARNER, seed: int | None = 0, settings: Mapping[str, Any] | None = None
    ) -> None:
        self.learner, self.seed, self.settings = learner, seed, settings
        self.model = cast(Classifier, learner_type(learner)(seed or 0, **(settings or {})))

    @property
    def _multiclass(self) -> bool:
        return True

    def learn_one(self, x: Mapping[Hashable, Any], y: base.typing.ClfTarget) -> None:
        self.model.partial_fit([x], [y])

    def predict_proba_one(
        self, x: Mapping[Hashable, Any], **kwargs: Any
    ) -> dict[base.typing.ClfTarget, float]:
        return dict(zip(self.model.classes_.tolist(), self.model.predict_proba([x])[0].tolist(), strict=True))


class RiverRegressor(base.Regressor):
    """A Driftline regressor that takes River's rows, one at a time. Like River's own, it says 0 before any label.

    Parameters
    ----------
    learner
        The learner's name, as in `--learner`.
    seed
        Seeds all that is random. None is the same as 0.
    settings
        The learner's settings by name.

    Attributes
    ----------
    model
        The learner itself, for `save_models`.

    Examples
    --------
    >>> regressor = RiverRegressor()
    >>> for distance in range(500):
    ...     regressor.learn_one({"distance": distance % 10}, 20 + 3 * (distance % 10))
    >>> round(regressor.predict_one({"distance": 4}))
    32
    """

    def __init__(
        self, learner: str = DEFAULT_LEARNER, seed: int | None = 0, settings: Mapping[str, Any] | None = None
    ) -> None:
        self.learner, self.seed, self.settings = learner, seed, settings
        self.model = cast(Regressor, learner_type(learner, NUMBER)(seed or 0, **(settings or {})))

    def learn_one(self, x: Mapping[Hashable, Any], y: base.typing.RegTarget) -> None:
        self.model.partial_fit([x], [y])

    def predict_one(self, x: Mapping[Hashable, Any]) -> float:
        return float(self.model.predict([x])[0]) if self.model.version else 0.0

    def predict_quantiles_one(self, x: Mapping[Hashable, Any]) -> dict[float, float]:
        """The label's quantiles by their levels, 0.1, 0.5 and 0.9; none before any label."""
        if not self.model.version:
            return {}
        return dict(zip(QUANTILES, self.model.predict_quantiles([x])[0].tolist(), strict=True))

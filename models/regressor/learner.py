"""`kalman-adl` for labels that are numbers: a Kalman filter on the inputs, and quantiles of its errors."""

from collections.abc import Iterable

import numpy as np

from driftline.models.base.network_learner import Network
from driftline.models.base.regressor import Regressor
from driftline.models.base.segment import Change, EncodedSegment
from driftline.models.base.settings import Settings
from driftline.models.base.steps import NOT_REVISED, PREDICT, QUANTILES, Outcome, Steps, label_numbers
from driftline.models.numeric.growing import grown
from driftline.models.storage.container import Tree
from driftline.models.storage.stored import Schema, Stored

_LARGEST = 1e30
_LEVELS = np.array(QUANTILES)


class KalmanADLRegressor(Network, Regressor):
    """Predicts a number's expected value, and its quantiles at 0.1, 0.5 and 0.9."""

    name = "kalman-adl"
    settings_type = Settings
    schema = Schema("kalman-adl for numbers")
    saved_layout = "kalman-adl-number-1"
    revises = True

    def run(self, steps: Steps) -> Outcome:
        with self._recovering():
            return super().run(steps)

    def _saved_width(self, classes: int) -> int:
        return 1 + len(QUANTILES)

    def _start(self) -> None:
        self._weights, self._covariance = np.zeros(1), np.full((1, 1), 1e4)
        self._offsets, self._spread = np.zeros(len(QUANTILES)), np.zeros(1)

    def _widen(self, inputs: int, classes: int) -> None:
        known, size = len(self._weights), 1 + inputs
        self._weights, self._covariance = grown(self._weights, (size,)), grown(self._covariance, (size, size))
        for column in range(known - 1, inputs):
            self._reset_input(column)

    def _reset_input(self, column: int) -> None:
        self._weights[1 + column] = self._covariance[1 + column] = self._covariance[:, 1 + column] = 0.0
        self._covariance[1 + column, 1 + column] = 1.0

    def _advance(self, segment: EncodedSegment) -> Iterable[Change]:
        labels = label_numbers(segment.label).clip(-_LARGEST, _LARGEST)
        previous = label_numbers(segment.previous).clip(-_LARGEST, _LARGEST)
        learned = segment.version
        for step, label in enumerate(labels):
            features, saved = np.append(1.0, segment.inputs[step]), segment.saved[segment.row[step]]
            mean, gain = features @ self._weights, self._covariance @ features
            if segment.label[step] == PREDICT:
                if learned:
                    quantiles = np.sort(mean + self._offsets)
                    segment.probabilities[step], saved[:4] = (mean, *quantiles), (1.0, *quantiles)
                continue
            learned += 1
            if segment.previous[step] != NOT_REVISED:
                self._weights += gain * (label - previous[step])
                continue
            damping = 1.0 / (1.0 + features @ gain)
            self._weights += gain * damping * (label - mean)
            self._covariance += 1e-6 * np.eye(len(gain)) - damping * np.outer(gain, gain)
            if saved[0]:
                self._spread += 0.05 * (abs(label - mean) - self._spread)
                self._offsets += 0.05 * self._spread * (_LEVELS - (label <= saved[1:4]))
        return ()

    def _shape(self) -> tuple[int, Iterable[int], Iterable[float], int]:
        return 1, [0], [1.0], len(self._weights)

    def _state(self) -> Tree:
        return {name: getattr(self, f"_{name}") for name in ("weights", "covariance", "offsets", "spread")}

    def _restore(self, stored: Stored) -> None:
        size = 1 + self._encoder.width
        self._weights = stored["weights"].array(np.float64, size)
        self._covariance = stored["covariance"].array(np.float64, size, size)
        self._offsets = stored["offsets"].array(np.float64, len(QUANTILES))
        self._spread = stored["spread"].array(np.float64, 1, least=0)

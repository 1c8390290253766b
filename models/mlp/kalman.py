"""`kalman`: a fixed network whose weight updates pass through a Kalman filter.

The default filter is made for streams (stream_filter.py). `filter="paper"` is the published Algorithm 1
(paper_filter.py), which protects what a network knows by letting it learn less and less.

>>> KalmanMLP(seed=0).partial_fit([[0.0], [1.0]] * 100, ["low", "high"] * 100).predict([[0.9]]).tolist()
['high']
"""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, fields
from typing import Any, Self

from driftline.models.base.network_learner import NetworkLearner
from driftline.models.base.protocol import Learner
from driftline.models.base.segment import Change, EncodedSegment
from driftline.models.base.settings import Settings, between, one_of
from driftline.models.errors import BadInputError
from driftline.models.mlp.layer_filter import FilterSettings
from driftline.models.mlp.network import Network
from driftline.models.mlp.paper_filter import PaperFilter, Phases
from driftline.models.mlp.sgd import SGDMLP, SGDSettings
from driftline.models.mlp.stream_filter import StreamFilter
from driftline.models.storage.container import Tree
from driftline.models.storage.migrations import KALMAN_NETWORK
from driftline.models.storage.stored import Stored


@dataclass(frozen=True, kw_only=True)
class KalmanSettings(SGDSettings):
    """`rate`, `batch`, `warm_up` and `calibration` are the paper's filter's; the last four the stream's."""

    filter: str = one_of("stream", "paper")
    warm_up: int = between(0, 10**12, default=10_000, adjustable=True)
    calibration: int = between(1, 10**12, default=1_000, adjustable=True)
    step: float = between(0, 1_000, default=10.0, adjustable=True)
    noise: float = between(0.001, 10**6, default=1.0, adjustable=True)
    process_noise: float = between(0, 1, default=1e-4, adjustable=True)
    max_concepts: int = between(0, 64, default=8, adjustable=True)


class KalmanMLP(NetworkLearner):
    """A network of one hidden layer with Kalman-filtered weights, which recalls a concept that returns."""

    name = "kalman"
    settings_type = KalmanSettings
    settings: KalmanSettings
    schema = KALMAN_NETWORK

    @classmethod
    def continuing(cls, model: Learner, **settings: Any) -> Self:
        """Put a fresh filter on a copy of the network of a trained `sgd` or `kalman`, with no warm-up."""
        if not isinstance(model, SGDMLP | KalmanMLP):
            raise BadInputError(
                f"kalman cannot continue from {model.name}. Give it a model of sgd or kalman."
            )
        names = [*(field.name for field in fields(Settings)), "nodes"]
        inherited = {name: getattr(model.settings, name) for name in names}
        if clashes := [name for name, value in inherited.items() if settings.get(name, value) != value]:
            raise BadInputError(f"A trained network keeps its own {' and '.join(clashes)}. Leave that out.")
        fresh = cls(model.seed, **{**settings, **inherited, "warm_up": model.version})
        tree = model.snapshot()
        fresh._network = model._network
        if model.classes:
            fresh._filter.widen(model._encoder.width, len(model.classes))
        network = cls.schema.write(fresh._state())
        continued = cls.from_snapshot(tree | {"settings": asdict(fresh.settings), "network": network})
        continued.tables.mapping = model.tables.mapping
        return continued

    def _start(self) -> None:
        settings = self.settings
        self._network = Network.empty(settings.nodes)
        self._filter: PaperFilter | StreamFilter
        if settings.filter == "paper":
            phases = Phases(
                settings.warm_up, settings.warm_up + settings.calibration, settings.rate, settings.batch
            )
            self._filter = PaperFilter(settings.nodes, phases)
        else:
            stream = FilterSettings(settings.step, settings.noise, settings.process_noise)
            self._filter = StreamFilter(settings.nodes, stream, settings.max_concepts)

    def _widen(self, inputs: int, classes: int) -> None:
        self._network = self._network.widened(inputs, classes, self._generator)
        self._filter.widen(inputs, classes)

    def _reset_input(self, column: int) -> None:
        self._network.reset_input(column)
        self._filter.reset_input(column)

    def _advance(self, segment: EncodedSegment) -> Iterable[Change]:
        return [
            (step, kind, 1, self.settings.nodes)
            for step, kind in self._filter.advance(self._network, segment)
        ]

    def _shape(self) -> tuple[int, Iterable[int], Iterable[float], int]:
        return self._network.shape()

    def _state(self) -> Tree:
        return {"weights": self._network.state(), "filter": self._filter.state()}

    def _restore(self, stored: Stored) -> None:
        sizes = self._encoder.width, self.settings.nodes, len(self.classes)
        self._network = Network.read(stored["weights"], *sizes)
        self._filter.restore(stored["filter"], sizes)

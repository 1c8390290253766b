"""`kalman-adl`, the default learner: ADL's self-built structure, with Kalman filters in place of SGD.

Its voters differ in what they are good at, and earn their votes by what they said when a row arrived:

- three live layers, which forget at different speeds (`live_layers`, `layer_width`, `kalman_head`);
- the nearest of the latest rows (`neighbours`);
- the latest labels (`label_history`);
- a frozen layer for each concept that has ended (`frozen_layers`).

`ballot` makes one answer of them, and `kalman_adl_steps` calls them all in order.

>>> X = np.random.default_rng(0).normal(size=(500, 2))
>>> KalmanADL(seed=0).partial_fit(X, X[:, 0] * X[:, 1] > 0).predict([[1, 1], [1, -1]]).tolist()
[True, False]
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from driftline.models.base.network_learner import NetworkLearner
from driftline.models.base.segment import Change, EncodedSegment, new_log, read_log
from driftline.models.base.settings import Settings, between
from driftline.models.detectors.drift import new_drift_test
from driftline.models.kalman_adl.ensemble import LANES, LAYERS, EnsembleWeights
from driftline.models.kalman_adl.kernel import take_steps
from driftline.models.kalman_adl.layers import Stack
from driftline.models.kalman_adl.state import STATE, ChangeLog, ModelState, Workspace
from driftline.models.kalman_adl.voters.frozen_layers import NONE, Copies, Frozen
from driftline.models.kalman_adl.voters.label_history import History
from driftline.models.kalman_adl.voters.live_layers import LIVE, Training
from driftline.models.kalman_adl.voters.neighbours import Memory
from driftline.models.numeric.simd import padded
from driftline.models.storage.container import Tree
from driftline.models.storage.stored import Schema, Stored

_DRIFT_WINDOW = 2_000
_MOST_CHANGES_A_STEP = LIVE + 5  # one for each live layer, and those of a review


@dataclass(frozen=True, kw_only=True)
class KalmanADLSettings(Settings):
    min_nodes: int = between(1, 512, default=16)  # per layer
    max_nodes: int = between(1, 512, default=32)
    max_layers: int = between(LIVE, 64, default=8)  # live and frozen
    memory: int = between(0, 16_384, default=2_048)  # rows kept as neighbours
    history: bool = True
    filter: bool = True
    drift_alpha: float = between(1e-300, 1, default=1e-6)
    warning_alpha: float = between(1e-300, 1, default=1e-4)


class KalmanADL(NetworkLearner):
    """Grows and prunes its nodes, keeps a layer for each concept, and learns by Kalman filters."""

    name = "kalman-adl"
    settings_type = KalmanADLSettings
    settings: KalmanADLSettings
    schema = Schema("kalman-adl")
    saved_layout = "flat-memo"

    @property
    def lanes(self) -> int:
        return LANES

    def _saved_width(self, classes: int) -> int:
        return (1 + classes) * LANES

    def saved_size(self, classes: Any, cells: Any) -> Any:
        return (1 + classes) * LANES

    @classmethod
    def upgrade_saved(cls, layout: str, saved: Stored) -> Any:
        if layout != "format-1":
            return super().upgrade_saved(layout, saved)
        memos = saved.array(np.float32, None, None, LANES)
        return memos.reshape(len(memos), memos.shape[1] * LANES)

    def _reset_input(self, column: int) -> None:
        """The old weights are the new feature's starting point."""

    def _start(self) -> None:
        settings, room = self.settings, padded(self.settings.max_nodes)
        state = np.zeros(1, STATE)
        state["recalled"] = NONE
        self._parts = ModelState(
            state=state,
            live=Stack.empty(LIVE, room),
            training=Training.empty(room, filtered=settings.filter),
            memory=Memory.empty(settings.memory),
            history=History.empty(),
            ballot=EnsembleWeights.among(neighbours=settings.memory > 0, history=settings.history),
            copies=Copies.empty(room),
            frozen=Frozen.empty(settings.max_layers - LIVE, room),
            drift_test=new_drift_test(_DRIFT_WINDOW, settings.warning_alpha, settings.drift_alpha),
        )

    def _widen(self, inputs: int, classes: int) -> None:
        self._parts = self._parts.widened(inputs, classes)

    def _advance(self, piece: EncodedSegment) -> Iterable[Change]:
        parts, log = self._parts, new_log(_MOST_CHANGES_A_STEP * len(piece.label))
        journal = ChangeLog(log, parts.live.nodes, parts.frozen.stack.nodes, parts.frozen.voting)
        widths = min(self.settings.min_nodes, self.settings.max_nodes), self.settings.max_nodes
        take_steps(piece, parts, Workspace.of(parts), journal, widths, self._generator)
        return read_log(log)

    def _shape(self) -> tuple[int, Iterable[int], Iterable[float], int]:
        """The other voters are not layers, so the live layers are given all that the frozen ones leave."""
        live, frozen = self._parts.live, self._parts.frozen
        places = np.flatnonzero(frozen.voting[:-1]).tolist()
        layers = [(live, layer) for layer in range(LIVE)] + [(frozen.stack, place) for place in places]
        frozen_votes = self._parts.state["trust"] * frozen.votes[places]
        live_votes = self._parts.ballot.votes[LAYERS : LAYERS + LIVE].astype(float)
        votes = [*live_votes / live_votes.sum() * max(1.0 - frozen_votes.sum(), 0.0), *frozen_votes]
        nodes = [stack.nodes[layer] for stack, layer in layers]
        return len(layers), nodes, votes, sum(stack.parameters(layer) for stack, layer in layers)

    def _state(self) -> Tree:
        tree: Tree = _as_tree(self._parts)
        return tree

    def _restore(self, stored: Stored) -> None:
        state = {name: part for name, part in stored.value.items() if name != "schema"}
        self._parts = _from_tree(self._parts, state)
        self._widen(self._encoder.width, len(self.classes))  # which aligns the arrays again


def _as_tree(part: Any) -> Any:
    """Named tuples as dicts, all the way down."""
    if not hasattr(part, "_fields"):
        return part
    return {name: _as_tree(getattr(part, name)) for name in part._fields}


def _from_tree(fresh: Any, tree: Any) -> Any:
    """The reverse. A field that the tree lacks, being from an older release, stays as it is in `fresh`."""
    if not isinstance(tree, dict):
        return tree
    return fresh._replace(**{name: _from_tree(getattr(fresh, name), value) for name, value in tree.items()})

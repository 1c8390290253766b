"""The settings of `kalman-adl`."""

from dataclasses import dataclass
from typing import ClassVar

from driftline.models.base.settings import Settings, between
from driftline.models.inputs.rows import MAX_FEATURES
from driftline.models.kalman_adl.voters.live_layers import LIVE


@dataclass(frozen=True, kw_only=True)
class KalmanADLSettings(Settings):
    skips_ids: ClassVar[bool] = True

    # Per feature, the categories that get a one-hot input. Every category gets an effect besides.
    max_categories: int = between(0, MAX_FEATURES, default=0, adjustable=True)
    category_megabytes: int = between(1, 2_000, default=32, adjustable=True)  # for the effects
    min_nodes: int = between(1, 512, default=16, adjustable=True)  # per layer
    max_nodes: int = between(1, 512, default=32)
    max_layers: int = between(LIVE, 64, default=8)  # live and frozen
    memory: int = between(0, 16_384, default=2_048)  # rows kept as neighbours
    trees: bool = True
    history: bool = True
    filter: bool = True
    drift_alpha: float = between(1e-300, 1, default=1e-6, adjustable=True)
    warning_alpha: float = between(1e-300, 1, default=1e-4, adjustable=True)
